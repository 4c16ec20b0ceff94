import { join } from 'node:path';
import type { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { Layout } from '../../host/layout.js';
import { allContainers, hasFinished, isSidecar } from '../../pod-api/pod.js';
import { getRun } from '../../pod-api/record.js';
import { type LogOptions, PodAccessError, type PodRunner, type PodView, type Target } from '../../pod-api/runner.js';
import { getLogDirectory } from '../../pods/logs/folders.js';
import { parseLogOptions } from '../../pods/logs/query.js';
import { readLog } from '../../pods/logs/read.js';
import { restarts } from '../../pods/worker/progress.js';
import { untilAborted } from '../../time/timers.js';
import type { Route } from './route.js';

/** A watcher that falls this far behind is cut off, so that it cannot fill the agent's memory. */
const MAX_BACKLOG_BYTES = 32 * 2 ** 20;

/** The long-lived calls of `agent pods -w`, `logs -f` and `port-forward`. */
export function streamRoutes(pods: () => PodRunner, layout: Layout): Route[] {
  return [
    {
      method: 'GET',
      path: '/pods/watch',
      // Each line is a JSON list of views: first all of them, then each one that changes.
      async handle({ response, signal }): Promise<void> {
        const send = (views: PodView[]): unknown =>
          response.writableLength > MAX_BACKLOG_BYTES
            ? response.destroy()
            : response.write(`${JSON.stringify(views)}\n`);
        const runner = pods();
        send(runner.list());
        await untilAborted(signal).finally(runner.onChange((view) => send([view])));
      },
    },
    {
      method: 'GET',
      path: '/logs/follow',
      async handle({ query, response, signal }): Promise<void> {
        const target = { podUid: query.get('uid') ?? '', container: query.get('container') ?? '' };
        await followLog(pods(), layout, target, parseLogOptions(query), response, signal);
        response.end();
      },
    },
    {
      path: '/port-forward',
      async upgrade({ query, socket }): Promise<void> {
        const inside = await pods().dial(query.get('uid') ?? '', Number(query.get('port')));
        socket.write('HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: tcp\r\n\r\n');
        // Either side may hang up at any time, which closes the other.
        await pipeline(socket, inside, socket).catch(() => {});
      },
    },
  ];
}

/** Writes the output of a container's present run and of each later one, until no other can come. */
async function followLog(
  runner: PodRunner,
  layout: Layout,
  { podUid, container }: Target,
  options: LogOptions,
  out: Writable,
  signal: AbortSignal,
): Promise<void> {
  const first = runner.list().find(({ pod }) => pod.metadata.uid === podUid);
  if (!first) throw new PodAccessError('NotFound', 'the pod is gone');
  let view = first;
  let onNews = (): void => {};
  const until = (isDone: () => boolean): Promise<void> =>
    new Promise((resolve) => {
      onNews = () => (isDone() || signal.aborted) && resolve();
      onNews();
    });
  signal.addEventListener('abort', () => onNews());
  const stopListening = runner.onChange((changed) => {
    if (changed.pod.metadata.uid !== podUid) return;
    view = changed;
    onNews();
  });
  const findRun = (): ReturnType<typeof getRun> => getRun({ runs: view.runs ?? {} }, container);
  const hasEnded = (attempt: number): boolean => {
    const run = findRun();
    return run !== undefined && (run.attempt > attempt || (run.attempt === attempt && run.end !== undefined));
  };
  const hasBegun = (attempt: number): boolean =>
    hasEnded(attempt) || (findRun()?.attempt === attempt && findRun()?.startedAt !== undefined);

  try {
    let { tailLines } = options;
    for (let attempt = findRun()?.attempt ?? 0; !signal.aborted; attempt++) {
      await until(() => hasBegun(attempt) || !mayStart(view, container));
      if (!hasBegun(attempt)) return;
      const path = join(getLogDirectory(layout, view.pod), container, `${attempt}.log`);
      await readLog(path, { ...options, tailLines }, out, signal, { ended: until(() => hasEnded(attempt)) });
      tailLines = undefined;
    }
  } finally {
    stopListening();
  }
}

function mayStart({ pod, status, runs = {}, dropped, orphaned }: PodView, name: string): boolean {
  const container = allContainers(pod.spec).find((each) => each.name === name);
  if (!container || dropped || orphaned || hasFinished(status)) return false;
  const run = getRun({ runs }, name);
  if (!run?.end) return true;
  if (pod.spec.containers.includes(container)) return restarts(pod, { container, run, role: 'regular' });
  const isInit = pod.spec.initContainers?.includes(container) === true;
  return isInit && (isSidecar(container) || restarts(pod, { container, run, role: 'init' }));
}

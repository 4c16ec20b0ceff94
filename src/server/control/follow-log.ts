import { join } from 'node:path';
import type { Writable } from 'node:stream';
import type { Layout } from '../../host/layout.js';
import { allContainers, hasFinished, isSidecar } from '../../pod-api/pod.js';
import { getRun } from '../../pod-api/record.js';
import { type LogOptions, PodAccessError, type PodRunner, type PodView, type Target } from '../../pod-api/runner.js';
import { getLogDirectory } from '../../pods/logs/folders.js';
import { readLog } from '../../pods/logs/read.js';
import { restarts } from '../../pods/worker/progress.js';

/** Writes the output of a container's present run and of each later one, until no other can come. */
export async function followLog(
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
  let onChange = (): void => {};
  const until = (isDone: () => boolean): Promise<void> =>
    new Promise((resolve) => {
      onChange = () => (isDone() || signal.aborted) && resolve();
      onChange();
    });
  signal.addEventListener('abort', () => onChange());
  const stopListening = runner.onChange((changed) => {
    if (changed.pod.metadata.uid !== podUid) return;
    view = changed;
    onChange();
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

import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { UserError } from '../../errors/errors.js';
import type { Layout } from '../../host/layout.js';
import type { PodRunner, PodView, Target } from '../../pod-api/runner.js';
import { parseLogOptions } from '../../pods/logs/query.js';
import type { PlaySource } from '../../sources/manifests/play.js';
import { parseWantedStreams } from '../../streams/command-protocol.js';
import { untilAborted } from '../../time/timers.js';
import { followLog } from './follow-log.js';
import type { Route } from './route.js';

/** A watcher that falls this far behind is cut off, so that it cannot fill the agent's memory. */
const MAX_BACKLOG_BYTES = 32 * 2 ** 20;

/** What the commands about pods call. Logs and exec take the kubelet API's parameters. */
export function podRoutes(pods: () => PodRunner, plays: () => PlaySource, layout: Layout): Route[] {
  return [
    { method: 'GET', path: '/pods', handle: () => pods().list() },
    { method: 'GET', path: '/pods/dropped', handle: () => pods().recentlyDropped() },
    { method: 'POST', path: '/pods/stop', handle: ({ query }) => pods().stop(parseTarget(query).podUid) },
    {
      method: 'POST',
      path: '/pods/restart',
      handle: ({ query }) => query.getAll('uid').forEach((uid) => restartPod(pods(), uid)),
    },
    {
      method: 'GET',
      path: '/logs',
      async handle({ query, response, signal }): Promise<void> {
        await pods().logs(parseTarget(query), parseLogOptions(query), response, signal);
        response.end();
      },
    },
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
        await followLog(pods(), layout, parseTarget(query), parseLogOptions(query), response, signal);
        response.end();
      },
    },
    {
      path: '/port-forward',
      async upgrade({ query, socket }): Promise<void> {
        const inside = await pods().dial(query.get('uid') ?? '', Number(query.get('port')));
        acceptUpgrade(socket, 'tcp');
        // Either side may hang up at any time, which closes the other.
        await pipeline(socket, inside, socket).catch(() => {});
      },
    },
    {
      path: '/exec',
      async upgrade({ request, query, socket, head }): Promise<void> {
        const { serveRemoteCommand } = await import('../../streams/command-server.js');
        await serveRemoteCommand(request, socket, head, parseWantedStreams(query), (streams, signal) =>
          pods().exec(parseTarget(query), query.getAll('command'), streams, signal),
        );
      },
    },
    {
      path: '/play',
      upgrade({ query, socket }): Promise<void> {
        const source = plays();
        source.checkCaller(Number(query.get('pid')));
        acceptUpgrade(socket, 'play/1');
        return source.serve(socket);
      },
    },
  ];
}

function acceptUpgrade(socket: Duplex, protocol: string): void {
  socket.write(`HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: ${protocol}\r\n\r\n`);
}

function restartPod(runner: PodRunner, uid: string): void {
  const source = runner.findSource(uid);
  if (source?.restart) return source.restart(uid);
  throw new UserError(
    source
      ? `only pods of --manifests, --git-url and "agent play -d" can be restarted here; create this one anew through its source (${source.name})`
      : 'this agent does not follow the source of that pod; start it with that source again',
  );
}

function parseTarget(query: URLSearchParams): Target {
  return { podUid: query.get('uid') ?? '', container: query.get('container') ?? '' };
}

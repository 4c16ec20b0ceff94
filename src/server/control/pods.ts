import { UserError } from '../../errors/errors.js';
import type { PodRunner, Target } from '../../pod-api/runner.js';
import { parseLogOptions } from '../../pods/logs/query.js';
import type { PlaySource } from '../../sources/manifests/play.js';
import { parseWantedStreams } from '../../streams/command-protocol.js';
import type { Route } from './route.js';

/** What `agent pods`, `why`, `logs`, `exec`, `stop`, `restart` and `play` call. Logs and commands take the kubelet API's parameters. */
export function podRoutes(pods: () => PodRunner, plays: () => PlaySource): Route[] {
  return [
    { method: 'GET', path: '/pods', handle: () => pods().list() },
    { method: 'GET', path: '/pods/dropped', handle: () => pods().recentlyDropped() },
    { method: 'POST', path: '/pods/stop', handle: ({ query }) => pods().stop(targetIn(query).podUid) },
    {
      method: 'POST',
      path: '/pods/restart',
      handle: ({ query }) => query.getAll('uid').forEach((uid) => restartPod(pods(), uid)),
    },
    {
      method: 'GET',
      path: '/logs',
      async handle({ query, response, signal }): Promise<void> {
        await pods().logs(targetIn(query), parseLogOptions(query), response, signal);
        response.end();
      },
    },
    {
      path: '/exec',
      async upgrade({ request, query, socket, head }): Promise<void> {
        const { serveRemoteCommand } = await import('../../streams/command-server.js');
        await serveRemoteCommand(request, socket, head, parseWantedStreams(query), (streams, signal) =>
          pods().exec(targetIn(query), query.getAll('command'), streams, signal),
        );
      },
    },
    {
      path: '/play',
      upgrade({ query, socket }): Promise<void> {
        const source = plays();
        source.checkCaller(Number(query.get('pid')));
        socket.write('HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: play/1\r\n\r\n');
        return source.serve(socket);
      },
    },
  ];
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

function targetIn(query: URLSearchParams): Target {
  return { podUid: query.get('uid') ?? '', container: query.get('container') ?? '' };
}

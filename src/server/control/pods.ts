import { createInterface } from 'node:readline';
import type { Duplex } from 'node:stream';
import { UserError } from '../../errors/errors.js';
import type { PodRunner, Target } from '../../pod-api/runner.js';
import { logOptionsIn } from '../../pods/logs/query.js';
import type { Play, PlaySource } from '../../sources/manifests/play.js';
import { wantedIn } from '../../streams/command-protocol.js';
import type { Route } from './route.js';

/** What `agent pods`, `why`, `logs`, `exec`, `stop`, `restart` and `play` call. Logs and commands take the kubelet API's parameters. */
export function podRoutes(pods: () => PodRunner, plays: () => PlaySource): Route[] {
  return [
    { method: 'GET', path: '/pods', handle: () => pods().list() },
    { method: 'GET', path: '/pods/dropped', handle: () => pods().recentlyDropped() },
    { method: 'POST', path: '/pods/stop', handle: ({ query }) => pods().stop(targetIn(query).podUid) },
    { method: 'POST', path: '/pods/restart', handle: ({ query }) => restartPod(pods(), targetIn(query).podUid) },
    {
      method: 'GET',
      path: '/logs',
      async handle({ query, response, signal }): Promise<void> {
        await pods().logs(targetIn(query), logOptionsIn(query), response, signal);
        response.end();
      },
    },
    {
      path: '/exec',
      async upgrade({ request, query, socket, head }): Promise<void> {
        const { serveRemoteCommand } = await import('../../streams/command-server.js');
        await serveRemoteCommand(request, socket, head, wantedIn(query), (streams, signal) =>
          pods().exec(targetIn(query), query.getAll('command'), streams, signal),
        );
      },
    },
    {
      path: '/play',
      upgrade({ query, socket }): void {
        const source = plays();
        source.checkCaller(Number(query.get('pid')));
        socket.write('HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: play/1\r\n\r\n');
        servePlay(source, socket);
      },
    },
  ];
}

function restartPod(runner: PodRunner, uid: string): void {
  const source = runner.findSource(uid);
  if (source?.restart) return source.restart(uid);
  throw new UserError(
    source
      ? `only pods of --manifests and --git-url can be restarted here; create this one anew through its source (${source.name})`
      : 'this agent does not follow the source of that pod; start it with that source again',
  );
}

function targetIn(query: URLSearchParams): Target {
  return { podUid: query.get('uid') ?? '', container: query.get('container') ?? '' };
}

/**
 * The caller sends its objects as one line of JSON, and gets a line for each piece of news. When it ends its side or
 * goes away, its pods are deleted; this side ends once they are gone.
 */
function servePlay(source: PlaySource, socket: Duplex): void {
  let play: Play | undefined;
  const stop = (): unknown => (play ? play.stop() : socket.destroy());
  socket.once('end', stop).once('close', stop);
  createInterface({ input: socket })
    .on('error', stop)
    .once('line', (line) => {
      try {
        play = source.start(JSON.parse(line), (news) => socket.writable && socket.write(`${JSON.stringify(news)}\n`));
        void play.ended.then(() => socket.end());
      } catch {
        socket.destroy();
      }
    });
}

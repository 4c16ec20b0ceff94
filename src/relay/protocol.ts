// What the agent and a relay say to each other. Each connection to the control socket carries one request and its
// reply, a line of JSON each. After the reply to `connect`, it carries the bytes of that connection.
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { listIfPresent } from '../host/files.js';

/** Raise it when a request, a reply or the rules change. `watch` and `stop` must stay as they are in every version. */
export const PROTOCOL_VERSION = 1;

/** `Rules` say how a pod is served, and `Query` is what else this kind of relay can be asked. */
export type Request<Rules, Query> =
  /** Stays open after its reply, so that the agent learns at once of the relay's end. */
  | { type: 'watch' }
  | { type: 'stop' }
  | { type: 'attach'; podUid: string; namespace: string; rules: Rules }
  | { type: 'detach'; podUid: string }
  | { type: 'connect'; podUid: string; port: number; at: InnerAddress }
  | { type: 'query'; query: Query };

export type InnerAddress = 'podIP' | 'localhost';

export interface Reply {
  version: number;
  pid: number;
  error?: { message: string; code?: string };
  /** The answer to a query. */
  result?: unknown;
}

/** What the relay keeps in its folder. */
export const relayFiles = {
  socket: (folder: string): string => join(folder, 'socket'),
  lock: (folder: string): string => join(folder, 'lock'),
  log: (folder: string): string => join(folder, 'relay.log'),
  pod: (folder: string, podUid: string): string => join(folder, 'pods', podUid),
};

export function listAttachedPods(folder: string): string[] {
  return listIfPresent(join(folder, 'pods'));
}

export function writeMessage<T extends { version: number }>(socket: Socket, message: T): void {
  socket.write(`${JSON.stringify(message)}\n`);
}

/** Reads one line, and leaves what follows it in the socket. Undefined if the socket ends or fails first. */
export async function readMessage<T>(socket: Socket): Promise<T | undefined> {
  const line = await new Promise<string | undefined>((resolve) => {
    const chunks: Buffer[] = [];
    const finish = (text?: string): void => {
      socket.off('readable', read).off('end', abandon).off('close', abandon);
      resolve(text);
    };
    const abandon = (): void => finish();
    const read = (): void => {
      const chunk = socket.read() as Buffer | null;
      if (!chunk) return;
      const end = chunk.indexOf('\n');
      chunks.push(end < 0 ? chunk : chunk.subarray(0, end));
      if (end < 0) return read();
      socket.unshift(chunk.subarray(end + 1));
      finish(Buffer.concat(chunks).toString());
    };
    socket.on('readable', read).on('end', abandon).on('close', abandon);
  });
  return line === undefined ? undefined : (JSON.parse(line) as T);
}

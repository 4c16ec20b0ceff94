// What the agent and the relay say to each other. Each connection to the control socket carries one request and its
// reply, a line of JSON each. After the reply to `connect`, it carries the bytes of that connection.
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { listIfPresent } from '../../host/files.js';
import type { HostPort } from './hosts.js';
import type { NetworkRules } from './rules.js';

/** Raise it when a request, a reply or the rules change. `watch` and `stop` must stay as they are in every version. */
export const PROTOCOL_VERSION = 1;

export type Request =
  /** Stays open after its reply, so that the agent learns at once of the relay's end. */
  | { type: 'watch' }
  | { type: 'stop' }
  | { type: 'attach'; podUid: string; namespace: string; rules: NetworkRules }
  | { type: 'detach'; podUid: string }
  | { type: 'usage'; podUid: string }
  | { type: 'connect'; podUid: string; port: number; at: InnerAddress };

export type InnerAddress = 'podIP' | 'localhost';

export interface Reply {
  version: number;
  pid: number;
  error?: { message: string; code?: string };
  usage?: NetworkUsage;
}

export interface NetworkUsage {
  outbound: Traffic[];
  /** By the client's address and the pod's port. Clients past the limit count as the host `others`. */
  inbound: Traffic[];
  refused: Refusal[];
  /** Refusals that did not fit in the list. */
  refusedUnlisted: number;
  /** A relay was killed while counting, or could not save: the numbers are lower bounds. */
  incomplete: boolean;
}

export interface Traffic extends Required<HostPort> {
  connections: number;
  /** From the pod, and to it. Through the gateway, these count headers and bodies without their framing. */
  bytesSent: number;
  bytesReceived: number;
  /** Why it could not be reached, the last time that it could not. */
  lastError?: string;
}

export interface Refusal {
  kind: 'dns' | 'tcp' | 'http' | 'limit';
  /** As the pod gave it, so it may be any printable text. Empty if there was none. */
  host: string;
  port?: number;
  /** Set if the cause was something other than a missing grant. */
  reason?: string;
  count: number;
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

export function writeMessage(socket: Socket, message: Reply | (Request & { version: number })): void {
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

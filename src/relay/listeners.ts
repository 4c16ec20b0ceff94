// Keeps a set of listening sockets as it is wanted.
import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import { errorMessage, hasCode } from '../errors/errors.js';
import { logFault } from './log.js';

export interface Listener {
  close(): unknown;
}

/** How to open each listener, by a key that changes whenever the listener must. */
export type WantedListeners = Map<string, () => Promise<Listener>>;

export class Listeners {
  readonly #open = new Map<string, Listener>();

  has(key: string): boolean {
    return this.#open.has(key);
  }

  /** Closes the others and opens the missing. Gives the error of each that did not open. Calls must not overlap. */
  async reconcile(wanted: WantedListeners): Promise<Map<string, unknown>> {
    for (const [key, listener] of this.#open) {
      if (wanted.has(key)) continue;
      listener.close();
      this.#open.delete(key);
    }
    const failures = new Map<string, unknown>();
    const missing = [...wanted].filter(([key]) => !this.#open.has(key));
    await Promise.all(
      missing.map(([key, open]) =>
        open().then(
          (listener) => this.#open.set(key, listener),
          (error: unknown) => failures.set(key, error),
        ),
      ),
    );
    return failures;
  }

  close(): void {
    for (const listener of this.#open.values()) listener.close();
    this.#open.clear();
  }
}

/** Listens for TCP in the node's own network. */
export async function listenOnNode(host: string, port: number, accept: (socket: Socket) => void): Promise<Listener> {
  const server = createServer({ allowHalfOpen: true }, (socket) => accept(socket.on('error', () => {})));
  await once(server.listen({ host, port, backlog: 4096 }), 'listening').catch((error: unknown) => {
    throw explainBindFailure(port, error);
  });
  return server.on('error', logFault);
}

export function explainBindFailure(port: number, error: unknown): Error {
  let remedy = '';
  if (hasCode(error, 'EADDRINUSE')) remedy = '; stop the program that holds it, or choose another port';
  if (hasCode(error, 'EACCES')) remedy = '; without root, choose a port from 1024 up';
  const message = `cannot open port ${port} on the node: ${errorMessage(error)}${remedy}`;
  return Object.assign(new Error(message), { code: (error as NodeJS.ErrnoException).code });
}

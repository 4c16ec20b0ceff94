import type { Socket } from 'node:net';
import { readFact } from '../host/machine.js';

const MAX_CONNECTIONS = 1024;
/** A node has at most four such limits, so together they leave half of its descriptors free. */
const SHARE_OF_DESCRIPTORS = 1 / 8;

/**
 * Bounds the connections of callers who have shown no right to be served. A newcomer is never turned away: the address
 * that holds the most loses its oldest connection. So idle callers can use up neither a listener nor the descriptors.
 */
export class ConnectionLimit {
  readonly #max: number;
  /** By remote address, then by {@link getConnectionKey}, oldest first. */
  readonly #byAddress = new Map<string, Map<string, Socket>>();
  #size = 0;

  constructor(max = computeDefaultLimit()) {
    this.#max = max;
  }

  add(socket: Socket): void {
    const { remoteAddress: address } = socket;
    // The peer has already hung up.
    if (!address) return void socket.destroy();
    if (this.#size >= this.#max) this.#closeOne();
    const key = getConnectionKey(socket);
    const held = this.#byAddress.get(address) ?? new Map<string, Socket>();
    if (!held.has(key)) this.#size += 1;
    this.#byAddress.set(address, held.set(key, socket));
    socket.once('close', () => held.get(key) === socket && this.#forget(address, key));
  }

  /** Takes a connection out of the count. `socket` is the one that was added, or the TLS socket on top of it. */
  exempt(socket: Socket): void {
    this.#forget(socket.remoteAddress ?? '', getConnectionKey(socket));
  }

  #closeOne(): void {
    const [address, held] = [...this.#byAddress].reduce((most, each) => (each[1].size > most[1].size ? each : most));
    for (const [key, oldest] of held) {
      this.#forget(address, key);
      return void oldest.destroy();
    }
  }

  #forget(address: string, key: string): void {
    const held = this.#byAddress.get(address);
    if (held?.delete(key)) this.#size -= 1;
    if (held?.size === 0) this.#byAddress.delete(address);
  }
}

function getConnectionKey({ remotePort, localAddress }: Socket): string {
  return `${remotePort} ${localAddress}`;
}

function computeDefaultLimit(): number {
  const descriptors = Number(/^Max open files\s+(\d+)/m.exec(readFact('/proc/self/limits'))?.[1] ?? Infinity);
  return Math.min(MAX_CONNECTIONS, Math.ceil(descriptors * SHARE_OF_DESCRIPTORS));
}

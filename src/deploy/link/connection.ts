import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { delayAfter } from '../../time/backoff.js';
import { sleep } from '../../time/timers.js';
import type { PlatformAddress } from './address.js';
import type { Outbox } from './outbox.js';
import { type Command, decodeCommand } from './packet.js';
import { PlatformSocket, type Timing } from './socket.js';

export interface ConnectionOptions {
  address: PlatformAddress;
  outbox: Outbox;
  /** `connection` aborts when the one on which the command came is lost. */
  onCommand: (command: Command, connection: AbortSignal) => void;
  timing?: Timing;
  log: Logger;
}

/** At most five seconds, and spread so that a platform's agents do not all return at once. */
const RECONNECT = { initialMs: 1000, maxMs: 4000, jitter: 0.25 };
/** A connection that lasts this long ends an outage. */
const STEADY_MS = 10_000;

/** The one outbound connection, dialled again whenever it is lost. */
export class Connection {
  readonly #options: ConnectionOptions;
  #problem: string | undefined;
  #socket: PlatformSocket | undefined;

  constructor(options: ConnectionOptions) {
    this.#options = options;
    this.#problem = `connecting to ${options.address.origin}`;
  }

  /** Why there is no connection, if there is none. */
  get problem(): string | undefined {
    return this.#problem;
  }

  /** Hangs up, so that the platform is dialled anew. */
  redial(): void {
    this.#socket?.close();
  }

  async run(signal: AbortSignal): Promise<void> {
    const { address, log } = this.#options;
    for (let failures = 0; !signal.aborted; ) {
      const startedAt = performance.now();
      const cause = await this.#serveConnection(signal).catch((error: unknown) => error);
      if (signal.aborted) return;
      const problem = `no link to ${address.origin}: ${errorMessage(cause)}`;
      if (problem !== this.#problem) log.warn(problem);
      this.#problem = problem;
      failures = performance.now() - startedAt < STEADY_MS ? failures + 1 : 1;
      await sleep(delayAfter(failures, RECONNECT), signal);
    }
  }

  /** Lasts as long as one connection, and answers why that ended. */
  async #serveConnection(signal: AbortSignal): Promise<unknown> {
    const { address, outbox, onCommand, timing, log } = this.#options;
    const socket = await PlatformSocket.dial(address.link(), signal, timing);
    this.#socket = socket;
    this.#problem = undefined;
    log.info(`connected to ${address.origin}`);
    socket.listen((frame) => {
      try {
        onCommand(decodeCommand(frame.toString()), socket.closed);
      } catch (error) {
        log.warn(`ignored a message from the platform: ${errorMessage(error)}`);
      }
    });
    try {
      await outbox.drain((frame) => socket.send(frame, 'text'), socket.closed);
    } finally {
      socket.close();
    }
    return socket.closed.reason;
  }
}

import { appendFileSync } from 'node:fs';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { errorMessage, hasCode } from '../../../errors/errors.js';
import { readIfPresent } from '../../../host/files.js';
import { LONGEST_TIMER_MS } from '../../../time/timers.js';
import { RuntimeError } from '../../contract.js';
import { type Journal, readEntries } from './journal.js';
import { connectTo, encodeFrame, type Failure, Frame, frameReader, parseFailure, toRuntimeError } from './wire.js';

const RECONNECT_MS = 200;

export interface LinkOwner {
  /** The journal has grown, or the process is gone. */
  changed(): void;
  /** The process is gone with no end in its journal. Kills what it left, and says what happened. */
  lost(seenAlive: boolean): Promise<string>;
}

/**
 * The agent's hold on one keeper or holder. Its socket alone says whether it lives: a PID proves nothing, and only a
 * refused connection, not a broken one, proves that it is gone.
 */
export class KeeperLink {
  readonly journal: Journal = {};
  readonly #folder: string;
  readonly #owner: LinkOwner;
  readonly #waiters = new Set<() => void>();
  #watch: Socket | undefined;
  /** The connection that asked for the process, which is the first watch. */
  #launcher: Socket | undefined;
  #retry: NodeJS.Timeout | undefined;
  #refusal: Failure | undefined;
  #followed = false;
  #seenAlive = false;
  #gone = false;
  #closed = false;

  constructor(folder: string, owner: LinkOwner) {
    this.#folder = folder;
    this.#owner = owner;
  }

  /** Follows the process that the spawner is making for `request`, until it has been created. */
  async launch(request: Socket): Promise<void> {
    this.#followed = true;
    this.#seenAlive = true;
    this.#launcher = request;
    this.#follow(request);
    await this.until(() => this.journal.created !== undefined);
    if (!this.journal.created)
      throw toRuntimeError(this.#refusal ?? { message: 'the keeper ended at once', mayPass: true });
  }

  /** Finds again a process that an earlier agent made. It does not wait for one that is stopped or slow. */
  async adopt(): Promise<void> {
    this.#followed = true;
    this.#readFile();
    if (this.journal.end) {
      this.#gone = true;
      return;
    }
    this.#connect();
    await this.until(() => this.#seenAlive || this.#retry !== undefined);
  }

  /** Whether there is, or may be, a process at the other end. */
  get isFollowed(): boolean {
    return this.#followed && !this.#gone;
  }

  /** Resolves once `condition` holds, or the process is gone and its journal has been read, or `timeoutMs` have passed. */
  until(condition: () => boolean, timeoutMs?: number): Promise<void> {
    return new Promise((resolve, reject) => {
      const timer =
        timeoutMs === undefined ? undefined : setTimeout(() => check(true), Math.min(timeoutMs, LONGEST_TIMER_MS));
      const check = (expired = false): void => {
        if (expired || this.#gone || condition()) resolve();
        else if (this.#closed) reject(new RuntimeError('Unavailable', 'the runtime has been closed'));
        else return;
        clearTimeout(timer);
        this.#waiters.delete(check);
      };
      this.#waiters.add(check);
      check();
    });
  }

  untilGone(): Promise<void> {
    return this.until(() => false);
  }

  /** Opens a connection for one request. The caller listens for `error`. */
  open(type: number, payload?: string): Socket {
    const request = encodeFrame(type, payload);
    const socket = connectTo(join(this.#folder, 'socket'));
    socket.write(request);
    return socket;
  }

  /**
   * Sends a request until it is answered: a keeper hangs up on an agent that stalls between connecting and writing.
   * A process that is gone has nothing left to do.
   */
  async tell(type: number, payload?: string): Promise<void> {
    while (!(await this.#ask(type, payload)));
  }

  /** Tells a keeper to start its workload: on the connection that made it, while that lasts, to spare making one. */
  async start(): Promise<void> {
    const launcher = this.#launcher;
    if (launcher?.writable) {
      launcher.write(encodeFrame(Frame.start));
      await this.until(() => this.journal.startingAt !== undefined || this.#watch !== launcher);
    }
    if (this.journal.startingAt === undefined) await this.tell(Frame.start);
  }

  /** Stops following. The process goes on. */
  close(): void {
    this.#closed = true;
    clearTimeout(this.#retry);
    this.#watch?.destroy();
    this.#wake();
  }

  /** Resolves with whether the request needs no repeating. */
  #ask(type: number, payload?: string): Promise<boolean> {
    return new Promise((resolve, reject) => {
      const take = (answer: number, report: Buffer): void => {
        if (answer === Frame.failed) reject(toRuntimeError(parseFailure(report.toString())));
        else resolve(true);
      };
      this.open(type, payload)
        .on('data', frameReader(take))
        .on('close', () => resolve(false))
        .on('error', (error) => {
          if (isAbsence(error)) resolve(true);
          else if (!isHangUp(error))
            reject(new RuntimeError('Unavailable', `cannot reach a keeper: ${errorMessage(error)}`, { cause: error }));
        });
    });
  }

  #connect(): void {
    this.#retry = undefined;
    try {
      this.#follow(this.open(Frame.watch));
    } catch (error) {
      this.#disconnected(error);
    }
  }

  #follow(socket: Socket): void {
    let failure: unknown;
    this.#watch = socket
      .once('connect', () => {
        this.#seenAlive = true;
        this.#wake();
      })
      .on(
        'data',
        frameReader((type, payload) => {
          if (type === Frame.failed) this.#refusal = parseFailure(payload.toString());
          if (type !== Frame.journal) return;
          readEntries(this.journal, payload.toString());
          this.#announce();
        }),
      )
      .on('error', (error) => {
        failure = error;
      })
      .on('close', () => this.#disconnected(failure));
  }

  #disconnected(failure: unknown): void {
    this.#watch = undefined;
    if (this.#closed) return;
    if (this.journal.end || isAbsence(failure))
      this.#handleExit().catch((error: unknown) => this.#tryAgainLater(error));
    else if (failure === undefined || isHangUp(failure)) this.#connect();
    else this.#tryAgainLater(failure);
  }

  #tryAgainLater(cause: unknown): void {
    this.#refusal ??= { message: errorMessage(cause), mayPass: true, cause };
    this.#retry = setTimeout(() => this.#connect(), RECONNECT_MS);
    this.#wake();
  }

  async #handleExit(): Promise<void> {
    if (!this.journal.end) this.#readFile();
    if (!this.journal.end) {
      const entry = `\nlost ${Date.now()} ${await this.#owner.lost(this.#seenAlive)}\n`;
      readEntries(this.journal, entry);
      try {
        appendFileSync(join(this.#folder, 'journal'), entry);
      } catch {
        // The next agent comes to the same finding by itself.
      }
    }
    this.#gone = true;
    this.#announce();
  }

  #readFile(): void {
    readEntries(this.journal, readIfPresent(join(this.#folder, 'journal')) ?? '');
  }

  #announce(): void {
    this.#wake();
    this.#owner.changed();
  }

  #wake(): void {
    for (const check of this.#waiters) check();
  }
}

function isAbsence(error: unknown): boolean {
  return hasCode(error, 'ENOENT', 'ECONNREFUSED');
}

function isHangUp(error: unknown): boolean {
  return hasCode(error, 'ECONNRESET', 'EPIPE');
}

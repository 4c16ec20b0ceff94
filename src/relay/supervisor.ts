// The agent's side of a relay.
import { once } from 'node:events';
import { closeSync, mkdirSync, openSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { resolve } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage, hasCode } from '../errors/errors.js';
import { spawn } from '../host/children.js';
import { killIfAlive } from '../host/processes.js';
import { shortSocketPath } from '../host/socket-path.js';
import { delayAfter } from '../time/backoff.js';
import { sleep, withTimeout } from '../time/timers.js';
import {
  type InnerAddress,
  listAttachedPods,
  PROTOCOL_VERSION,
  type Reply,
  type Request,
  readMessage,
  relayFiles,
  writeMessage,
} from './protocol.js';

export interface SupervisorOptions {
  /** For the relay's socket, log and pods. It is made on first use. */
  folder: string;
  log: Pick<Logger, 'warn'>;
  /** Runs the relay, given its folder as one more argument. */
  command: string[];
}

interface Answer {
  reply: Reply;
  socket: Socket;
}

const TIMEOUT_MS = 30_000;
const ATTEMPTS = 5;
/** Otherwise the buffers that each collection frees go back to the kernel, and are faulted in again at once. */
const MALLOC_TUNING = `glibc.malloc.trim_threshold=${48 << 20}:glibc.malloc.top_pad=${4 << 20}`;
const RESTART_BACKOFF = { initialMs: 20, maxMs: 10_000 };

/** Starts or adopts the relay on first use, and starts it again if it dies while it has pods. */
export class RelaySupervisor<Rules, Query> {
  readonly #folder: string;
  readonly #log: SupervisorOptions['log'];
  readonly #command: string[];
  readonly #closed = new AbortController();
  #watch: Promise<Answer> | undefined;
  #restarts = { count: 0, lastAt: 0 };

  constructor({ folder, log, command }: SupervisorOptions) {
    this.#folder = resolve(folder);
    this.#log = log;
    this.#command = command;
  }

  /** The pods that were attached and not yet detached, by this agent or an earlier one. Starts nothing. */
  list(): string[] {
    return listAttachedPods(this.#folder);
  }

  /** Gives the relay's PID. An agent that starts calls this if `list` has pods, so that they are served again. */
  async start(): Promise<number> {
    this.#closed.signal.throwIfAborted();
    this.#watch ??= this.#adopt().catch((error: unknown) => {
      this.#watch = undefined;
      this.#restartLater(errorMessage(error));
      throw error;
    });
    return (await this.#watch).reply.pid;
  }

  /**
   * Serves `rules` in the network namespace at that path. Safe to repeat, with new rules or a new namespace.
   * After a failure the pod may be attached in part.
   */
  async attach(podUid: string, namespace: string, rules: Rules): Promise<void> {
    (await this.#ask({ type: 'attach', podUid, namespace, rules })).socket.destroy();
  }

  /** Ends the pod's connections, frees its ports and forgets it. Safe to repeat. */
  async detach(podUid: string): Promise<void> {
    if (this.list().includes(podUid)) (await this.#ask({ type: 'detach', podUid })).socket.destroy();
  }

  async query(query: Query): Promise<unknown> {
    const { reply, socket } = await this.#ask({ type: 'query', query });
    socket.destroy();
    return reply.result;
  }

  /** Connects to any port of the pod, and fails as `net.connect` does. Port forwarding asks for `localhost`. */
  async connect(podUid: string, port: number, at: InnerAddress = 'podIP'): Promise<Socket> {
    return (await this.#ask({ type: 'connect', podUid, port, at })).socket;
  }

  /** Stops watching. The relay goes on if it has pods, and otherwise ends. */
  async close(): Promise<void> {
    this.#closed.abort();
    const watch = await this.#watch?.catch(() => undefined);
    watch?.socket.destroy();
    if (watch && this.list().length === 0) (await this.#send({ type: 'stop' }))?.socket.destroy();
  }

  async #ask(request: Request<Rules, Query>): Promise<Answer> {
    for (let attempt = 1; attempt <= ATTEMPTS; attempt++) {
      const pid = await this.start();
      const answer = await this.#send(request).catch((error: unknown) => {
        // A relay that hangs serves no pod. The watch is still open, so the PID is still its own.
        if (hasCode(error, 'ETIMEDOUT') && this.#watch) killIfAlive(pid);
        throw error;
      });
      const { error } = answer?.reply ?? {};
      if (answer && !error) return answer;
      answer?.socket.destroy();
      if (error) throw Object.assign(new Error(error.message), { code: error.code });
      await sleep(delayAfter(attempt, RESTART_BACKOFF));
    }
    throw new Error(`the relay keeps ending before it answers; see ${relayFiles.log(this.#folder)}`);
  }

  /** Undefined if no relay is there, or it ends before it answers. */
  async #send(request: Request<Rules, Query>): Promise<Answer | undefined> {
    const { path, release } = shortSocketPath(relayFiles.socket(this.#folder));
    const socket = connect({ path, allowHalfOpen: request.type === 'connect' }).on('error', () => {});
    let isLate = false;
    const timer = setTimeout(() => {
      isLate = true;
      socket.destroy();
    }, TIMEOUT_MS);
    try {
      writeMessage(socket, { ...request, version: PROTOCOL_VERSION });
      const reply = await readMessage<Reply>(socket);
      if (reply) return { reply, socket };
      socket.destroy();
      if (!isLate) return undefined;
      const message = `the relay in ${this.#folder} did not answer in ${TIMEOUT_MS / 1000} s`;
      throw Object.assign(new Error(message), { code: 'ETIMEDOUT' });
    } finally {
      clearTimeout(timer);
      release();
    }
  }

  async #adopt(): Promise<Answer> {
    mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
    for (let attempt = 1; attempt <= ATTEMPTS; attempt++) {
      const watch = await this.#send({ type: 'watch' });
      if (watch?.reply.version === PROTOCOL_VERSION) {
        watch.socket.unref().resume();
        watch.socket.once('close', () => {
          this.#watch = undefined;
          this.#restartLater('it has ended');
        });
        return watch;
      }
      if (watch) {
        watch.socket.destroy();
        this.#log.warn(`replacing a relay of protocol ${watch.reply.version}; its pods' connections are cut once`);
        (await this.#send({ type: 'stop' }))?.socket.destroy();
      }
      // A relay that is still starting or ending holds the lock, and the new one gives way to it.
      if (!(await this.#spawn())) await sleep(delayAfter(attempt + 2, RESTART_BACKOFF));
    }
    throw new Error(`the relay does not start; see ${relayFiles.log(this.#folder)}`);
  }

  /** Whether the new relay came to listen. */
  async #spawn(): Promise<boolean> {
    const [program = '', ...args] = this.#command;
    const log = openSync(relayFiles.log(this.#folder), 'a', 0o600);
    try {
      const child = spawn(program, [...args, this.#folder], {
        cwd: '/',
        env: { PATH: process.env.PATH, GLIBC_TUNABLES: MALLOC_TUNING },
        detached: true,
        stdio: ['ignore', 'pipe', log],
      });
      await once(child, 'spawn');
      child.unref();
      const { stdout } = child;
      if (!stdout) return false;
      await withTimeout(TIMEOUT_MS, undefined, (signal) => once(stdout, 'readable', { signal }));
      const isListening = stdout.read() !== null;
      stdout.destroy();
      return isListening;
    } finally {
      closeSync(log);
    }
  }

  #restartLater(cause: string): void {
    const { signal } = this.#closed;
    if (signal.aborted) return;
    const now = performance.now();
    const count = now - this.#restarts.lastAt > 2 * RESTART_BACKOFF.maxMs ? 1 : this.#restarts.count + 1;
    const restarts = { count, lastAt: now };
    this.#restarts = restarts;
    const restart = (): void => {
      if (signal.aborted || this.#restarts !== restarts) return;
      try {
        if (this.list().length === 0) return;
      } catch (error) {
        return this.#restartLater(errorMessage(error));
      }
      this.#log.warn(`starting the relay again, since its pods have no network without it: ${cause}`);
      // A failure schedules the next attempt.
      this.start().catch(() => {});
    };
    setTimeout(restart, delayAfter(count, RESTART_BACKOFF)).unref();
  }
}

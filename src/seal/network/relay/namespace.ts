// Sockets in a pod's network namespace, made by a native/netns process that stays there.
import type { ChildProcess } from 'node:child_process';
import type { Socket as DatagramSocket } from 'node:dgram';
import { once } from 'node:events';
import { type Server, Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import { getSystemErrorName } from 'node:util';
import { spawn } from '../../../host/children.js';
import { nativeProgram } from '../../../host/package.js';
import { formatHostPort } from '../hosts.js';

type Handle = Server | DatagramSocket | Socket;
type Message = { identity: string } | { refused: string; port: number } | { id: number; errno?: number };

export interface NamespaceOptions {
  path: string;
  podIp: string;
  /** From an earlier visit. The path is refused if it has come to name another namespace. */
  identity?: string;
  /** The pod tried to connect where nothing listens. */
  onRefused(address: string, port: number): void;
  /** The process in the namespace has died. The sockets that it made still work. */
  onLost(): void;
}

/** Node.js drops a message without a word if it has no descriptor left for the socket that comes with it. */
const ANSWER_TIMEOUT_MS = 15_000;

export class Namespace {
  identity = '';
  readonly #child: ChildProcess;
  readonly #waiting = new Map<number, (result: Handle | string) => void>();
  #lastId = 0;

  /** Makes every address in the namespace local. Fails, having changed nothing, unless it has only loopback. */
  static async enter(options: NamespaceOptions): Promise<Namespace> {
    const { path, podIp, identity } = options;
    const child = spawn(nativeProgram('netns'), [path, podIp, ...(identity ? [identity] : [])], {
      env: {},
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    });
    await once(child, 'spawn');
    const namespace = new Namespace(child, options);
    const complaint = child.stderr ? text(child.stderr) : '';
    await Promise.race([once(child, 'message'), complaint]);
    if (!namespace.identity) throw new Error((await complaint).trim() || `the process that enters ${path} was killed`);
    child.once('exit', () => child.killed || options.onLost());
    return namespace;
  }

  private constructor(child: ChildProcess, options: NamespaceOptions) {
    this.#child = child;
    child.on('message', (message: Message, handle?: Handle) => {
      if ('identity' in message) this.identity = message.identity;
      else if ('refused' in message) options.onRefused(message.refused, message.port);
      else this.#deliver(message.id, handle?.on('error', () => {}) ?? getSystemErrorName(-(message.errno ?? 1)));
    });
    // A request that could not be sent is failed by the exit that follows.
    child.on('error', () => {});
    child.once('exit', () => {
      for (const id of this.#waiting.keys()) this.#deliver(id, 'EPIPE');
    });
  }

  get isOpen(): boolean {
    return this.#child.connected && !this.#child.killed;
  }

  listen(address: string, port: number): Promise<Server> {
    return this.#request('listen', address, port);
  }

  bind(address: string, port: number): Promise<DatagramSocket> {
    return this.#request('bind', address, port);
  }

  /** The pod sees the connection as coming from the address `from`. */
  connect(address: string, port: number, from = ''): Promise<Socket> {
    return this.#request('connect', address, port, from);
  }

  close(): void {
    this.#child.kill('SIGKILL');
  }

  #request<T extends Handle>(verb: string, host: string, port: number, from = ''): Promise<T> {
    return new Promise((resolve, reject) => {
      const id = (this.#lastId = (this.#lastId + 1) >>> 0);
      const timer = setTimeout(() => this.#deliver(id, 'ETIMEDOUT'), ANSWER_TIMEOUT_MS);
      this.#waiting.set(id, (result) => {
        clearTimeout(timer);
        if (typeof result !== 'string') return resolve(result as T);
        reject(Object.assign(new Error(`${verb} ${result} ${formatHostPort({ host, port })}`), { code: result }));
      });
      if (this.isOpen) this.#child.send(`${id} ${verb} ${host} ${port} ${from}`);
      else this.#deliver(id, 'EPIPE');
    });
  }

  #deliver(id: number, result: Handle | string): void {
    const waiter = this.#waiting.get(id);
    this.#waiting.delete(id);
    // The pod may already have closed its side.
    if (result instanceof Socket) result.allowHalfOpen = true;
    if (waiter) waiter(result);
    else if (result instanceof Socket) result.destroy();
    else if (typeof result !== 'string') result.close();
  }
}

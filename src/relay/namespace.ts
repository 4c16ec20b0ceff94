// Sockets in a pod's network namespace, made by a native/netns process that stays there.
import type { ChildProcess } from 'node:child_process';
import type { Socket as DatagramSocket } from 'node:dgram';
import { once } from 'node:events';
import { type Server, Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import { getSystemErrorName } from 'node:util';
import { spawn } from '../host/children.js';
import { nativeProgram } from '../host/package.js';
import { hostAndPort } from '../net/address.js';

type Handle = Server | DatagramSocket | Socket;
type Message =
  { identity: string } | { refused: string; port: number } | { packet: string } | { id: number; errno?: number };

export type NamespaceUse =
  /** Every address is local. `onRefused` is told when the pod tried to connect where nothing listens. */
  | { mode: 'sealed'; onRefused(address: string, port: number): void }
  /** The pod has an eth0. `onPacket` gets the IPv4 packets that it sends to others, but of TCP only each SYN. */
  | { mode: 'routed'; onPacket(packet: Buffer): void };

/** Where a connection seems to come from. With a port, it answers the pod's own SYN to that address and port. */
export interface Source {
  address: string;
  port?: number;
}

export interface NamespaceOptions {
  path: string;
  podIp: string;
  /** From an earlier visit. The path is refused if it has come to name another namespace. */
  identity?: string;
  use: NamespaceUse;
  /** The process in the namespace has died. The sockets that it made still work. */
  onLost(): void;
}

/** Node.js drops a message without a word if it has no descriptor left for the socket that comes with it. */
const ANSWER_TIMEOUT_MS = 15_000;
const MAX_WAITING_PACKETS = 256;

export class Namespace {
  identity = '';
  readonly #child: ChildProcess;
  readonly #waiting = new Map<number, (result: Handle | string) => void>();
  #lastId = 0;
  #waitingPackets = 0;

  /** Prepares the namespace for its use. Fails, having changed nothing, if it has a network already. */
  static async enter(options: NamespaceOptions): Promise<Namespace> {
    const { path, podIp, identity, use } = options;
    const child = spawn(nativeProgram('netns'), [use.mode, path, podIp, ...(identity ? [identity] : [])], {
      env: {},
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    });
    await once(child, 'spawn');
    const namespace = new Namespace(child, use);
    const complaint = child.stderr ? text(child.stderr) : '';
    await Promise.race([once(child, 'message'), complaint]);
    if (!namespace.identity) throw new Error((await complaint).trim() || `the process that enters ${path} was killed`);
    child.once('exit', () => child.killed || options.onLost());
    return namespace;
  }

  private constructor(child: ChildProcess, use: NamespaceUse) {
    this.#child = child;
    child.on('message', (message: Message, handle?: Handle) => {
      if ('identity' in message) this.identity = message.identity;
      else if ('id' in message) {
        this.#deliver(message.id, handle?.on('error', () => {}) ?? getSystemErrorName(-(message.errno ?? 1)));
      } else if ('packet' in message && use.mode === 'routed') use.onPacket(Buffer.from(message.packet, 'hex'));
      else if ('refused' in message && use.mode === 'sealed') use.onRefused(message.refused, message.port);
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

  connect(address: string, port: number, from?: Source): Promise<Socket> {
    return this.#request('connect', address, port, from ? `${from.port ?? 0} ${from.address}` : '');
  }

  /** Hands the pod an IPv4 packet. Like any network, this drops what it cannot carry. */
  inject(packet: Buffer): void {
    if (!this.isOpen || this.#waitingPackets >= MAX_WAITING_PACKETS) return;
    this.#waitingPackets++;
    this.#child.send(`inject ${packet.toString('hex')}`, () => this.#waitingPackets--);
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
        reject(Object.assign(new Error(`${verb} ${result} ${hostAndPort(host, port)}`), { code: result }));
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

import type { Duplex } from 'node:stream';
import { Channel, FlowControl } from '../channel.js';
import { ProtocolError, RemoteError } from '../errors.js';
import { LINGER_MS, MAX_OPEN_STREAMS, PING_INTERVAL_MS } from '../limits.js';
import { type Frame, FrameCodec, RESET_STATUS } from './frames.js';
import type { Headers } from './headers.js';

/** A peer that asks for answers and does not read them is dropped at this many. */
const MAX_UNSENT_FRAMES = 8 * MAX_OPEN_STREAMS;
const NO_DATA = Buffer.alloc(0);

/** Decides on a stream that the client opens: returns what takes it, or undefined to refuse it. */
export type Acceptor = (headers: Headers, id: number) => ((channel: Channel) => void) | undefined;

/** A SPDY/3.1 connection. With `accept` it is the server's side, and otherwise the client's, which opens streams. */
export class SpdySession {
  readonly #socket: Duplex;
  readonly #accept: Acceptor | undefined;
  readonly #codec = new FrameCodec();
  readonly #flowControl: FlowControl;
  readonly #channels = new Map<number, Channel>();
  readonly #closed = new AbortController();
  readonly #pinger: NodeJS.Timeout;
  #lingering: NodeJS.Timeout | undefined;
  #lastId = -1;
  #unsentFrames = 0;

  constructor(socket: Duplex, accept?: Acceptor) {
    this.#socket = socket;
    this.#accept = accept;
    this.#flowControl = new FlowControl(socket);
    this.#pinger = setInterval(() => this.#ping(), PING_INTERVAL_MS).unref();
    const lost = (): void => this.destroy();
    socket.on('data', (chunk: Buffer) => this.#receive(chunk));
    socket.on('error', (error) => this.destroy(error)).on('end', lost);
    socket.on('close', lost).resume();
    if (socket.destroyed || socket.readableEnded) lost();
  }

  /** Aborts, with the cause, when the connection is over. */
  get closed(): AbortSignal {
    return this.#closed.signal;
  }

  /** Resolves when the server has taken the stream. */
  async open(headers: Record<string, string>): Promise<Channel> {
    this.closed.throwIfAborted();
    this.#lastId += 2;
    const channel = this.#add(this.#lastId);
    this.#send({ is: 'open', id: this.#lastId, headers: new Map(Object.entries(headers)), fin: false });
    return new Promise((resolve, reject) => {
      channel.once('reply', () => resolve(channel));
      channel.once('cutOff', () => reject(this.closed.reason ?? new RemoteError('the server refused a stream')));
    });
  }

  /**
   * Leaves hanging up to the client, for a while. Were the server first, anything that the client still sent would
   * reset the connection, and with it the output that a slow client has yet to read.
   */
  linger(): void {
    if (!this.closed.aborted) this.#lingering = setTimeout(() => this.destroy(), LINGER_MS).unref();
  }

  destroy(reason: unknown = new RemoteError('the connection was closed')): void {
    if (this.closed.aborted) return;
    clearInterval(this.#pinger);
    clearTimeout(this.#lingering);
    this.#socket.destroy();
    this.#closed.abort(reason);
    for (const channel of this.#channels.values()) channel.cutOff();
    this.#channels.clear();
  }

  #receive(chunk: Buffer): void {
    try {
      for (const frame of this.#codec.decode(chunk)) if (!this.closed.aborted) this.#handle(frame);
    } catch (error) {
      this.destroy(error);
    }
  }

  #handle(frame: Frame): void {
    if (frame.is === 'goaway') return this.destroy();
    if (frame.is === 'ping') {
      // Clients number their pings odd and servers even; one's own is an answer.
      if (frame.id % 2 === (this.#accept ? 1 : 0)) this.#send(frame);
      return;
    }
    if (frame.is === 'open') this.#acceptStream(frame.id, frame.headers);
    const channel = this.#channels.get(frame.id);
    if (frame.is === 'reset') {
      this.#channels.delete(frame.id);
      return channel?.cutOff();
    }
    if (frame.is === 'reply') channel?.emit('reply');
    if (frame.is === 'data') channel?.receive(frame.data);
    if (frame.fin) channel?.receiveEnd();
  }

  #acceptStream(id: number, headers: Headers): void {
    if (!this.#accept || id % 2 === 0 || id <= this.#lastId) throw new ProtocolError(`stream ${id} is out of turn`);
    this.#lastId = id;
    const take = this.#channels.size < MAX_OPEN_STREAMS ? this.#accept(headers, id) : undefined;
    if (!take) return this.#send({ is: 'reset', id, status: RESET_STATUS.refused });
    const channel = this.#add(id);
    this.#send({ is: 'reply', id, headers: new Map(), fin: false });
    take(channel);
  }

  #add(id: number): Channel {
    const channel = new Channel(
      {
        send: (data, done) => this.#send({ is: 'data', id, data, fin: false }, done),
        sendEnd: () => this.#send({ is: 'data', id, data: NO_DATA, fin: true }),
        release: (isComplete) => {
          if (this.#channels.delete(id) && !isComplete) this.#send({ is: 'reset', id, status: RESET_STATUS.cancel });
        },
      },
      this.#flowControl,
    );
    this.#channels.set(id, channel);
    return channel;
  }

  /** Finds a vanished peer and keeps proxies from timing out. A client that is behind keeps quiet: see `linger`. */
  #ping(): void {
    const mayPing = this.#accept !== undefined || !this.#flowControl.isPaused;
    if (mayPing && this.#unsentFrames === 0) this.#send({ is: 'ping', id: this.#accept ? 2 : 1 });
  }

  #send(frame: Frame, done?: () => void): void {
    if (++this.#unsentFrames > MAX_UNSENT_FRAMES) this.destroy(new ProtocolError('the peer does not read its answers'));
    if (this.closed.aborted) return done?.();
    this.#socket.write(this.#codec.encode(frame), () => {
      this.#unsentFrames--;
      done?.();
    });
  }
}

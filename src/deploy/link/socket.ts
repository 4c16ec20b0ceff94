// A WebSocket to the platform, as both the link and its side channels use one.
import { once } from 'node:events';
import { WebSocket } from 'ws';
import { UserError } from '../../errors/errors.js';
import { connectToPlatform } from './dial.js';

export interface Timing {
  pingMs: number;
  /** With no pong for this long, the connection counts as dead. */
  silenceMs: number;
  /** For the handshake, and for each write. */
  writeMs: number;
}

export const TIMING: Timing = { pingMs: 54_000, silenceMs: 60_000, writeMs: 10_000 };

const MAX_INBOUND_BYTES = 4 * 2 ** 20;

/** The platform answered the handshake with an ordinary HTTP status. */
export class HandshakeRefused extends UserError {
  override readonly name = 'HandshakeRefused';
  readonly status: number;

  constructor(status: number) {
    super(`the platform answered HTTP ${status}; check ${suggestSettings(status)}`);
    this.status = status;
  }
}

export class PlatformSocket {
  /** Aborts when the connection has ended, with the cause as its reason. */
  readonly closed: AbortSignal;
  readonly #socket: WebSocket;
  readonly #timing: Timing;
  readonly #closer = new AbortController();

  private constructor(socket: WebSocket, signal: AbortSignal, timing: Timing) {
    this.#socket = socket;
    this.#timing = timing;
    this.closed = this.#closer.signal;
    const abandon = (): void => this.#fail(signal.reason);
    signal.addEventListener('abort', abandon);
    this.closed.addEventListener('abort', () => signal.removeEventListener('abort', abandon));
    socket.on('error', (error) => this.#fail(error));
    socket.on('unexpected-response', (_, { statusCode = 0 }) => this.#fail(new HandshakeRefused(statusCode)));
    socket.on('close', (code) => this.#fail(new Error(`the connection was closed (${code})`)));
    socket.once('open', () => {
      // Frames wait until somebody listens.
      socket.pause();
      this.#keepAlive();
    });
  }

  /** The connection lasts until `signal` aborts, at the most. */
  static async dial(url: string, signal: AbortSignal, timing = TIMING): Promise<PlatformSocket> {
    const connection = await connectToPlatform(url, signal);
    const options = { createConnection: () => connection, maxPayload: MAX_INBOUND_BYTES, perMessageDeflate: false };
    const dialled = new PlatformSocket(new WebSocket(url, options), signal, timing);
    const deadline = setTimeout(() => dialled.#fail(new Error('the handshake got no answer')), timing.writeMs);
    await once(dialled.#socket, 'open', { signal: dialled.closed }).catch(() => {});
    clearTimeout(deadline);
    dialled.closed.throwIfAborted();
    return dialled;
  }

  /** Starts to read. If `onFrame` answers false, reading pauses until `resume`. */
  listen(onFrame: (frame: Buffer) => boolean | void = () => {}): void {
    this.#socket.on('message', (frame: Buffer) => {
      if (onFrame(frame) === false) this.#socket.pause();
    });
    this.resume();
  }

  resume(): void {
    this.#socket.resume();
  }

  send(frame: Buffer, form: 'text' | 'binary'): Promise<void> {
    return new Promise((resolve, reject) => {
      const deadline = setTimeout(
        () => this.#fail(new Error('the platform has stopped reading')),
        this.#timing.writeMs,
      );
      this.#socket.send(frame, { binary: form === 'binary' }, (error) => {
        clearTimeout(deadline);
        if (error || this.closed.aborted) reject(this.closed.reason ?? error);
        else resolve();
      });
    });
  }

  /** Ends the connection in good order, after what has been sent. */
  close(): void {
    this.resume();
    this.#socket.close(1000);
  }

  #fail(cause: unknown): void {
    this.#closer.abort(cause);
    this.#socket.terminate();
  }

  #keepAlive(): void {
    const { pingMs, silenceMs } = this.#timing;
    const pings = setInterval(() => this.#socket.ping(), pingMs);
    const silence = setTimeout(() => this.#fail(new Error('the platform does not answer pings')), silenceMs);
    this.#socket.on('pong', () => silence.refresh());
    this.closed.addEventListener('abort', () => {
      clearInterval(pings);
      clearTimeout(silence);
    });
  }
}

function suggestSettings(status: number): string {
  // The platform sets no status when it turns a token down. A web page at the wrong URL answers 200 too.
  if (status === 200) return 'the token and --clusterId, and then the URL in --connect';
  return status === 401 || status === 403 ? 'the token and --clusterId' : 'the URL in --connect';
}

import { Duplex } from 'node:stream';

const MAX_MESSAGE_BYTES = 64 * 1024;

/** How a connection carries one of its channels. */
export interface Carrier {
  /** Calls `done` once the bytes have left, or never will. */
  send(chunk: Buffer, done: () => void): void;
  sendEnd(): void;
  /** The channel is over. Unless it `isComplete` both ways, the peer should be told. */
  release(isComplete: boolean): void;
}

/** Stops reading from a connection while any of its channels is full: Kubernetes' protocols have no flow control of their own. */
export class FlowControl {
  readonly #source: { pause(): void; resume(): void };
  readonly #full = new Set<Channel>();

  constructor(source: { pause(): void; resume(): void }) {
    this.#source = source;
  }

  get isPaused(): boolean {
    return this.#full.size > 0;
  }

  markFull(channel: Channel): void {
    this.#full.add(channel);
    this.#source.pause();
  }

  markDrained(channel: Channel): void {
    if (this.#full.delete(channel) && !this.isPaused) this.#source.resume();
  }
}

/**
 * One of the byte streams that share a connection. When the peer resets it or the connection is lost, it emits
 * `cutOff`: what has arrived can still be read, up to an ordinary end, and later writes are dropped.
 */
export class Channel extends Duplex {
  readonly #carrier: Carrier;
  readonly #flowControl: FlowControl;
  #hasReceivedEnd = false;
  #isCutOff = false;

  constructor(carrier: Carrier, flowControl: FlowControl) {
    super({ highWaterMark: MAX_MESSAGE_BYTES });
    this.#carrier = carrier;
    this.#flowControl = flowControl;
  }

  get isCutOff(): boolean {
    return this.#isCutOff;
  }

  receive(chunk: Buffer): void {
    if (chunk.length > 0 && !this.#hasReceivedEnd && !this.push(chunk) && !this.destroyed)
      this.#flowControl.markFull(this);
  }

  receiveEnd(): void {
    if (this.#hasReceivedEnd) return;
    this.#hasReceivedEnd = true;
    this.push(null);
    this.#flowControl.markDrained(this);
  }

  cutOff(): void {
    if (this.#isCutOff) return;
    this.#isCutOff = true;
    this.receiveEnd();
    this.emit('cutOff');
  }

  override _read(): void {
    this.#flowControl.markDrained(this);
  }

  override _write(chunk: Buffer, encoding: BufferEncoding, done: () => void): void {
    if (this.#isCutOff || this.destroyed) return done();
    const rest = chunk.subarray(MAX_MESSAGE_BYTES);
    const next = rest.length > 0 ? (): void => this._write(rest, encoding, done) : done;
    this.#carrier.send(chunk.subarray(0, MAX_MESSAGE_BYTES), next);
  }

  override _final(done: () => void): void {
    if (!this.#isCutOff) this.#carrier.sendEnd();
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#carrier.release(this.#isCutOff || (this.#hasReceivedEnd && this.writableFinished));
    this.#hasReceivedEnd = true;
    this.#flowControl.markDrained(this);
    done(error);
  }
}

/** Ends a channel's output, and waits until all of it has been handed to the connection. */
export function flush(channel: Channel | undefined, last?: string): Promise<void> {
  return new Promise((resolve) => {
    if (!channel || channel.destroyed || channel.writableFinished) return resolve();
    channel.once('finish', resolve).once('close', resolve);
    if (last && !channel.writableEnded) channel.write(last);
    channel.end();
  });
}

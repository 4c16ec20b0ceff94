import { EventEmitter, once } from 'node:events';
import type { Logger } from 'pino';
import { errorMessage, UserError } from '../../errors/errors.js';
import { encodePacket, type Packet } from './packet.js';

export interface OutboxOptions {
  /** The platform takes only packets that are shorter than this, in bytes. */
  maxPacketBytes: number;
  log: Logger;
}

export class PacketTooLongError extends UserError {
  override readonly name = 'TooLong';
}

const MAX_PACKETS = 1000;
const MAX_BYTES = 8 * 2 ** 20;
/** JSON may spell one character in six bytes. */
const WORST_BYTES_PER_CHARACTER = 6;

/** Packets on their way to the platform, in order. A packet leaves only once it has been written. */
export class Outbox {
  readonly #options: OutboxOptions;
  readonly #frames: Buffer[] = [];
  readonly #events = new EventEmitter().setMaxListeners(0);
  #bytes = 0;
  #isDropping = false;

  constructor(options: OutboxOptions) {
    this.#options = options;
  }

  get length(): number {
    return this.#frames.length;
  }

  /** Queues a packet, or throws {@link PacketTooLongError}. When the queue is full, its oldest packets give way. */
  put(packet: Packet): void {
    const frame = this.encode(packet);
    this.#frames.push(frame);
    this.#bytes += frame.length;
    while (this.#frames.length > 1 && !this.#isWithin(1)) {
      if (!this.#isDropping)
        this.#options.log.warn('the queue to the platform is full; its oldest packets are dropped');
      this.#isDropping = true;
      this.#shift();
    }
    this.#events.emit('change');
  }

  /** Queues a failure's report, whose text is cut to fit if need be. Never throws. */
  putFailure(packet: Packet): void {
    const { maxPacketBytes, log } = this.#options;
    const { payload } = packet;
    const room = Math.floor(maxPacketBytes / WORST_BYTES_PER_CHARACTER) - packet.key.length - packet.type.length;
    try {
      this.put({ ...packet, payload: typeof payload === 'string' ? payload.slice(0, Math.max(room, 0)) : payload });
    } catch (error) {
      log.warn(errorMessage(error));
    }
  }

  /** Queues what nobody asked for. If it is too long, the platform gets `TYPE_failed` in its place. */
  putReport(packet: Packet): void {
    try {
      this.put(packet);
    } catch (error) {
      if (!(error instanceof PacketTooLongError)) throw error;
      this.#options.log.warn({ key: packet.key }, error.message);
      this.putFailure({ key: packet.key, type: `${packet.type}_failed`, payload: error.message });
    }
  }

  /** How many more bytes a packet's frame could hold; negative if it is too long. */
  measureRoom(packet: Packet): number {
    return this.#options.maxPacketBytes - 1 - Buffer.byteLength(encodePacket(packet));
  }

  /** The frame for a packet. Throws {@link PacketTooLongError}. */
  encode(packet: Packet): Buffer {
    const { maxPacketBytes } = this.#options;
    const frame = Buffer.from(encodePacket(packet));
    if (frame.length < maxPacketBytes) return frame;
    throw new PacketTooLongError(
      `${packet.type} is too long to send: ${frame.length} bytes, and --max-websocket-message-length is ${maxPacketBytes}`,
    );
  }

  /** Waits until the queue is at most half full. Reporters do, so that replies always find room. */
  async waitForRoom(signal: AbortSignal): Promise<void> {
    while (!this.#isWithin(0.5) && !signal.aborted) await this.#waitForChange(signal);
  }

  /** Hands the frames to `write`, one at a time, until the signal aborts or a write fails. That frame stays first. */
  async drain(write: (frame: Buffer) => Promise<void>, signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const [frame] = this.#frames;
      if (!frame) {
        this.#isDropping = false;
        await this.#waitForChange(signal);
        continue;
      }
      await write(frame);
      if (this.#frames[0] === frame) this.#shift();
      this.#events.emit('change');
    }
  }

  #isWithin(share: number): boolean {
    return this.#frames.length <= MAX_PACKETS * share && this.#bytes <= MAX_BYTES * share;
  }

  #shift(): void {
    this.#bytes -= this.#frames.shift()?.length ?? 0;
  }

  /** Resolves at the queue's next change, or when the signal aborts. */
  async #waitForChange(signal: AbortSignal): Promise<void> {
    await once(this.#events, 'change', { signal }).catch(() => {});
  }
}

import { on } from 'node:events';
import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';
import { hasCode } from '../../errors/errors.js';
import { packageFile } from '../../host/package.js';
import { Digester } from '../oci/digest.js';
import { PIECE_BYTES } from './decompress.js';

/** A thread takes about as long to start as an archive of this size takes to digest. */
export const WORTH_A_THREAD_BYTES = 8 * 2 ** 20;
const BUFFERS = 6;

/** Await each call before the next. */
export interface LayerDigester {
  add(bytes: Buffer): Promise<void>;
  finish(): Promise<string>;
  close(): Promise<void>;
}

/**
 * Without SHA instructions, a layer's two digests cost more than decompressing it, and Node.js computes them on the
 * calling thread. So each digest of a large layer gets a thread of its own, unless inflating and writing already keep
 * every core busy.
 */
export function createLayerDigester(
  expected: string | undefined,
  archiveBytes: number,
  cores = availableParallelism(),
): LayerDigester {
  try {
    if (archiveBytes >= WORTH_A_THREAD_BYTES && cores > 2) return new DigestThread(expected);
  } catch (error) {
    // At a limit on processes, the pull is only slower.
    if (!hasCode(error, 'ERR_WORKER_INIT_FAILED')) throw error;
  }
  const digester = new Digester(expected);
  return {
    add: async (bytes) => void digester.add(bytes),
    finish: async () => digester.finish(),
    close: async () => {},
  };
}

class DigestThread implements LayerDigester {
  readonly #thread: Worker;
  /** Each buffer comes back when it has been read, and the digest after them all. */
  readonly #answers: AsyncIterator<unknown[]>;
  #buffersMade = 0;

  constructor(expected: string | undefined) {
    this.#thread = new Worker(packageFile('dist/digest-thread.js'), { workerData: expected });
    this.#answers = on(this.#thread, 'message');
  }

  /** Resolves once the bytes are copied, which waits only while the thread is behind. */
  async add(bytes: Buffer): Promise<void> {
    for (let at = 0; at < bytes.length; at += PIECE_BYTES) {
      const buffer = await this.#takeBuffer();
      const length = bytes.copy(new Uint8Array(buffer), 0, at);
      this.#thread.postMessage(new Uint8Array(buffer, 0, length), [buffer]);
    }
  }

  async finish(): Promise<string> {
    this.#thread.postMessage(undefined);
    for (;;) {
      const answer = await this.#nextAnswer();
      if (typeof answer === 'string') return answer;
    }
  }

  async close(): Promise<void> {
    await this.#thread.terminate();
  }

  async #takeBuffer(): Promise<ArrayBuffer> {
    if (this.#buffersMade === BUFFERS) return (await this.#nextAnswer()) as ArrayBuffer;
    this.#buffersMade++;
    return new ArrayBuffer(PIECE_BYTES);
  }

  async #nextAnswer(): Promise<unknown> {
    const { value } = await this.#answers.next();
    return value[0];
  }
}

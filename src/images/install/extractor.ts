import type { ChildProcessWithoutNullStreams } from 'node:child_process';
import { once } from 'node:events';
import type { Writable } from 'node:stream';
import { UserError } from '../../errors/errors.js';
import { spawn } from '../../host/children.js';

/** One run of `skiff-unpack extract`, which writes a tar archive into a layer's folder. */
export class Extractor {
  readonly #child: ChildProcessWithoutNullStreams;
  /** The number of entries. */
  readonly #outcome: Promise<number>;

  /** `lowersDone` resolves once the lower folders are complete. The program waits for it only when it needs them. */
  constructor([program = '', ...args]: string[], lowersDone: Promise<unknown>) {
    this.#child = spawn(program, args, { stdio: ['pipe', 'pipe', 'pipe', 'pipe'] });
    const lowersReady = this.#child.stdio[3] as Writable;
    // A write fails only if the program has ended, and its exit says why.
    for (const input of [this.#child.stdin, lowersReady]) input.on('error', () => {});
    lowersDone.then(
      () => lowersReady.end('\n'),
      () => lowersReady.end(),
    );
    this.#outcome = this.#awaitExit();
    this.#outcome.catch(() => {});
  }

  async write(piece: Buffer): Promise<void> {
    const failed = await new Promise((resolve) => this.#child.stdin.write(piece, resolve));
    if (failed) await this.#outcome;
  }

  finish(): Promise<number> {
    this.#child.stdin.end();
    return this.#outcome;
  }

  /** Resolves once nothing more is written to the folder. */
  async stop(): Promise<void> {
    for (const stream of [this.#child.stdin, this.#child.stdio[3]]) stream?.destroy();
    this.#child.kill('SIGKILL');
    await this.#outcome.catch(() => {});
  }

  async #awaitExit(): Promise<number> {
    const { stdout, stderr } = this.#child;
    const [count, complaint, [code, signal]] = await Promise.all([
      stdout.toArray(),
      stderr.toArray(),
      once(this.#child, 'close'),
    ]);
    if (code === 0) return Number(count.join(''));
    const cause = complaint.join('').trim() || `unpacking was ended by ${signal}`;
    // It quotes names from the archive.
    throw new UserError(cause.replace(/\p{Cc}+/gu, ' '));
  }
}

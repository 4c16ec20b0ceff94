import { appendFileSync } from 'node:fs';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { readLog } from '../pods/logs/read.js';

const STAMPED = /^(\d{4}-\S{15,40}) /;
/** A longer line is written in pieces, as runtimes do. */
const PIECE_BYTES = 16 * 1024;

/**
 * Writes the stamped lines of a Kubernetes log stream to a CRI log. A new stream starts a little before the last one
 * ended, so what it repeats is left out, known by its time and its place among the lines of that time.
 */
export class CollectedLog {
  readonly #path: string;
  #last = { time: '', lines: 0 };
  /** How many lines of the last time this stream has repeated; undefined once it has caught up. */
  #repeated: number | undefined;
  /** The unfinished line, as latin1 so that each character is one byte. */
  #held = '';
  /** The time of the line whose start has been handled already, and whether it is being kept. */
  #open: { time: string; kept: boolean } | undefined;

  constructor(path: string) {
    this.#path = path;
  }

  /** Prepares for a new stream, and gives the `sinceTime` to ask it for. */
  async resume(signal: AbortSignal): Promise<string | undefined> {
    const out = new PassThrough();
    const tail = text(out);
    await readLog(this.#path, { tailLines: 1000, timestamps: true }, out, signal).finally(() => out.end());
    const times = (await tail).split('\n').flatMap((line) => STAMPED.exec(line)?.[1] ?? []);
    const time = times.at(-1) ?? '';
    this.#last = { time, lines: times.filter((other) => other === time).length };
    this.#repeated = 0;
    this.#held = '';
    this.#open = undefined;
    return time ? time.replace(/\.\d+/, '') : undefined;
  }

  write(chunk: Buffer): void {
    const lines = (this.#held + chunk.toString('latin1')).split('\n');
    this.#held = lines.pop() ?? '';
    let records = lines.map((line) => this.#record(line, 'F')).join('');
    if (this.#held.length >= PIECE_BYTES) {
      records += this.#record(this.#held, 'P');
      this.#held = '';
    }
    if (records) appendFileSync(this.#path, records, 'latin1');
  }

  /** The container's last output need not end in a newline. */
  finish(): void {
    appendFileSync(this.#path, this.#held && this.#record(this.#held, 'P'), 'latin1');
    this.#held = '';
  }

  #record(line: string, tag: 'F' | 'P'): string {
    const stamp = this.#open ? null : STAMPED.exec(line);
    const { time, kept } = this.#open ?? this.#begin(stamp?.[1] ?? new Date().toISOString());
    this.#open = tag === 'P' ? { time, kept } : undefined;
    return kept ? `${time} stdout ${tag} ${line.slice(stamp?.[0].length)}\n` : '';
  }

  #begin(written: string): { time: string; kept: boolean } {
    // Nine digits, so that times sort as text.
    const time = written.replace(/(?<=T[\d:]{8})(?:\.(\d*))?/, (_, fraction = '') => `.${fraction.padEnd(9, '0')}`);
    const last = this.#last;
    const isRepeat =
      this.#repeated !== undefined && (time < last.time || (time === last.time && this.#repeated++ < last.lines));
    if (!isRepeat) this.#repeated = undefined;
    return { time, kept: !isRepeat };
  }
}

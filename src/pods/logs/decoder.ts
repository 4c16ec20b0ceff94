import type { LogOptions } from '../../pod-api/runner.js';

const NEWLINE = 0x0a;
const MAX_HEADER_BYTES = 96;
/** `TIME STREAM TAGS `, where a first tag `P` marks a piece of a longer line. */
const HEADER = /^(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) (stdout|stderr) (\S*) /;

export type StreamName = 'stdout' | 'stderr';

/** Bytes that a container wrote to one stream, with nothing on the other in between. */
export interface Output {
  stream: StreamName;
  bytes: Buffer;
}

/**
 * Turns CRI log records back into the bytes that a container wrote. It takes the file in pieces cut anywhere and
 * holds back no more than one header, however long a record is. A line that is no record is skipped, as by kubelet.
 */
export class LogDecoder {
  readonly #options: LogOptions;
  #heldBack: Buffer | undefined;
  /** What to do with the rest of the record that is being read; undefined between records. */
  #record: 'line' | 'piece' | 'skip' | undefined;
  #stream: StreamName = 'stdout';
  #atLineStart = true;

  constructor(options: LogOptions) {
    this.#options = options;
  }

  /** The result never shares memory with `chunk`. */
  decode(chunk: Buffer): Output[] {
    const input = this.#heldBack ? Buffer.concat([this.#heldBack, chunk]) : chunk;
    this.#heldBack = undefined;
    const stretches: { stream: StreamName; parts: Buffer[] }[] = [];
    const emit = (part: Buffer): void => {
      const last = stretches.at(-1);
      if (last?.stream === this.#stream) last.parts.push(part);
      else stretches.push({ stream: this.#stream, parts: [part] });
    };
    for (let start = 0; start < input.length; ) {
      const newline = input.indexOf(NEWLINE, start);
      const end = newline < 0 ? input.length : newline;
      if (!this.#record) {
        const header = HEADER.exec(input.toString('latin1', start, Math.min(end, start + MAX_HEADER_BYTES)));
        if (!header && newline < 0 && end - start < MAX_HEADER_BYTES) {
          this.#heldBack = Buffer.from(input.subarray(start));
          break;
        }
        this.#record = header ? this.#begin(header, emit) : 'skip';
        start += header?.[0].length ?? 0;
      }
      if (this.#record !== 'skip') emit(input.subarray(start, this.#record === 'line' ? end + 1 : end));
      if (newline >= 0) this.#record = undefined;
      start = end + 1;
    }
    return stretches.map(({ stream, parts }) => ({ stream, bytes: Buffer.concat(parts) }));
  }

  /** A record never spans two files: forgets one that was cut short. */
  nextFile(): void {
    this.#heldBack = undefined;
    this.#record = undefined;
  }

  #begin(
    [, seconds, fraction = '', zone, stream, tags = '']: string[],
    emit: (part: Buffer) => void,
  ): 'line' | 'piece' | 'skip' {
    const { since, timestamps, stream: wanted } = this.#options;
    if (wanted && stream !== wanted) return 'skip';
    const time = `${seconds}.${fraction.padEnd(9, '0')}${zone}`;
    if (since !== undefined && Date.parse(time) < since) return 'skip';
    this.#stream = stream as StreamName;
    if (timestamps && this.#atLineStart) emit(Buffer.from(`${time} `));
    this.#atLineStart = tags !== 'P' && !tags.startsWith('P:');
    return this.#atLineStart ? 'line' : 'piece';
  }
}

import type { Writable } from 'node:stream';

const KEPT_LINES = 500;
/** A reader that is this far behind misses lines. Logging never waits for the network. */
const MAX_BACKLOG_BYTES = 2 ** 20;

/** The agent's own log, for readers at the platform. */
export class AgentLog {
  readonly #recent: string[] = [];
  readonly #readers = new Set<Writable>();

  add(line: string): void {
    if (this.#recent.push(line) > KEPT_LINES) this.#recent.shift();
    for (const reader of this.#readers) if (reader.writableLength < MAX_BACKLOG_BYTES) reader.write(line);
  }

  /** Writes the recent lines and then each new one, until the returned function is called. */
  follow(reader: Writable): () => void {
    reader.write(this.#recent.join(''));
    this.#readers.add(reader);
    return () => this.#readers.delete(reader);
  }
}

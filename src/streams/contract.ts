import type { Readable, Writable } from 'node:stream';

export interface TerminalSize {
  width: number;
  height: number;
}

/**
 * A caller's ends of a process's standard streams. An absent `stdin` reads as empty, and absent output is dropped.
 * Whoever is handed these honours back-pressure, and leaves ending `stdout` and `stderr` to the caller.
 */
export interface ProcessStreams {
  stdin?: Readable;
  stdout?: Writable;
  /** Unused with a terminal, whose output all goes to `stdout`. */
  stderr?: Writable;
  tty: boolean;
  resizes?: AsyncIterable<TerminalSize>;
}

import { type Logger, pino } from 'pino';
import { formatLevels, getLevel, type Levels } from './levels.js';
import { printableLines } from './printable.js';

/** Takes one record: a line of JSON with its newline. Must not throw. */
export type LogSink = (line: string) => void;

/** The loggers of one agent, each with a level that can change while it runs, and the places that they write to. */
export class Logs {
  readonly #sinks = new Set<LogSink>();
  readonly #loggers = new Map<string, Logger>();
  readonly #root: Logger;
  #configured: Levels;
  #levels: Levels;

  constructor(levels: Levels) {
    this.#configured = levels;
    this.#levels = levels;
    this.#root = pino(
      { base: null, timestamp: pino.stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) } },
      {
        write: (record) => {
          // JSON leaves C1 and bidirectional controls as they are, and logs are read on terminals.
          const line = printableLines(record);
          for (const sink of this.#sinks) sink(line);
        },
      },
    );
  }

  /** A module's logger. Its own children follow its level. */
  for(module: string): Logger {
    let logger = this.#loggers.get(module);
    if (!logger) {
      logger = this.#root.child({ module }, { level: getLevel(module, this.#levels) });
      this.#loggers.set(module, logger);
    }
    return logger;
  }

  /** Sends every later record to `sink`, until the returned function is called. */
  addSink(sink: LogSink): () => void {
    this.#sinks.add(sink);
    return () => this.#sinks.delete(sink);
  }

  /** Puts these in place of the configured levels, and of every change since. */
  configure(levels: Levels): void {
    this.#configured = levels;
    this.setLevels(levels, { reset: true });
  }

  /** Changes the levels named, and leaves the others; with `reset`, those go back to their configured ones. */
  setLevels(changes: Levels, { reset = false } = {}): void {
    this.#levels = new Map([...(reset ? this.#configured : this.#levels), ...changes]);
    for (const [module, logger] of this.#loggers) logger.level = getLevel(module, this.#levels);
  }

  describe(): LogLevels {
    const modules = [...this.#loggers].map(([module, logger]) => [module, logger.level] as const);
    return { levels: formatLevels(this.#levels), modules: Object.fromEntries(modules) };
  }
}

export interface LogLevels {
  /** In the form that sets them. */
  levels: string;
  /** The level in force for each module that has a logger. */
  modules: Record<string, string>;
}

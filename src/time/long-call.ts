import { sleep } from './timers.js';

/** Names what a call waits for at the moment, in words that follow "still waiting for". */
export type OnStep = (step: string) => void;

const PATIENCE_MS = 5000;

/**
 * Work that may hang, for a caller that retries and must stay responsive. Each `join` waits a few seconds, then fails
 * with the step that the work has reached. The work goes on, and a later `join` gets its outcome.
 */
export class LongCall<T> {
  #pending: Promise<T> | undefined;
  #step = '';

  /** Starts `work` unless an earlier call's outcome has yet to be collected. */
  async join(work: (onStep: OnStep) => Promise<T>): Promise<T> {
    this.#pending ??= work((step) => {
      this.#step = step;
    });
    const pending = this.#pending;
    const timer = new AbortController();
    const outcome = await Promise.race([Promise.allSettled([pending]), sleep(PATIENCE_MS, timer.signal)]);
    timer.abort();
    if (!outcome) throw new Error(`still waiting for ${this.#step}`);
    if (this.#pending === pending) this.#pending = undefined;
    return pending;
  }
}

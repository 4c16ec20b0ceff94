import type { Logger } from 'pino';
import { Fatal } from '../engine/outcomes.js';
import { errorMessage } from '../errors/errors.js';
import { NodeNameRefusedError } from './name-refused.js';

/** The last failure of work that is retried. Each cause is logged once. */
export class ErrorTracker {
  problem: string | undefined;
  readonly #log: Logger;

  constructor(log: Logger) {
    this.#log = log;
  }

  /** Answers whether `work` succeeded. Fails only with {@link NodeNameRefusedError} or {@link Fatal}. `what` follows "cannot". */
  async attempt(what: string, work: () => Promise<void>, signal?: AbortSignal): Promise<boolean> {
    try {
      await work();
      this.problem = undefined;
      return true;
    } catch (error) {
      if (error instanceof NodeNameRefusedError || error instanceof Fatal) throw error;
      const problem = `cannot ${what}: ${errorMessage(error)}`;
      if (problem !== this.problem && !signal?.aborted) this.#log.warn(problem);
      this.problem = problem;
      return false;
    }
  }
}

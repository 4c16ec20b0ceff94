import type { ModuleReport } from '../engine/report.js';
import { UserError } from '../errors/errors.js';
import type { Check } from '../server/health/probes.js';
import { waitAtMost } from '../time/timers.js';

export interface WaitOptions {
  signal?: AbortSignal;
  /** In milliseconds; 60,000 unless given. */
  timeout?: number;
}

/** Whether the essential modules are up: now, and for the first time. */
export class Readiness {
  /** Resolves the first time that all are up. Rejects if the agent ends before that. */
  readonly ready: Promise<void>;
  readonly #reportEssentials: () => ModuleReport[] | undefined;
  #reached = false;
  #resolve = (): void => {};
  #reject: (error: unknown) => void = () => {};

  /** `essentials` answers undefined unless the agent runs. */
  constructor(essentials: () => ModuleReport[] | undefined) {
    this.#reportEssentials = essentials;
    this.ready = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    // Nobody has to wait for it.
    this.ready.catch(() => {});
  }

  get reached(): boolean {
    return this.#reached;
  }

  checks(): Check[] {
    return this.#reportEssentials()?.map(toHealthCheck) ?? [{ name: 'agent', error: 'not running' }];
  }

  /** Names the modules that are not up, with their reasons; undefined if the agent is ready now. */
  whyNot(): string | undefined {
    const failing = this.checks().filter((check) => check.error !== undefined);
    return failing.map(({ name, error }) => `${name}: ${error}`).join('; ') || undefined;
  }

  update(): void {
    if (this.#reached || this.whyNot()) return;
    this.#reached = true;
    this.#resolve();
  }

  /** The agent has ended, with this error if any. */
  end(error: unknown = new UserError('the agent stopped before it was ready')): void {
    this.#reject(error);
  }

  async wait({ signal, timeout = 60_000 }: WaitOptions = {}): Promise<void> {
    await waitAtMost(timeout, signal, this.ready);
    if (this.#reached) return;
    signal?.throwIfAborted();
    throw new UserError(`the agent is not ready after ${timeout / 1000} s: ${this.whyNot()}`);
  }
}

export function toHealthCheck({ name, state, error }: ModuleReport): Check {
  return { name, error: error ?? (state === 'started' ? undefined : state) };
}

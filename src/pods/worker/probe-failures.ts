import type { PodEvent } from '../../pod-api/source.js';
import { truncateOutput } from './messages.js';

/** What is shown may change only once the count of failures has grown by this factor. */
const GROWTH_FACTOR = 4;

/**
 * Remembers what one container's probes last complained of, and chooses what its pod's status shows. A probe's output
 * may differ at every try, and each change costs a write, so the status follows it ever more rarely.
 */
export class ProbeFailures {
  /** By the kind of probe, in lower case. */
  readonly #last = new Map<string, string>();
  #count = 0;
  #shown: string | undefined;
  #shownAtCount = 0;

  /** `shown` is what an earlier agent left in the status. */
  constructor(shown?: string) {
    this.#shown = shown;
  }

  /** Takes a prober's event. Returns whether it told of a failure. */
  note({ reason, message }: PodEvent): boolean {
    if (reason !== 'Unhealthy') return false;
    this.#last.set(message.slice(0, message.indexOf(' ')).toLowerCase(), truncateOutput(message));
    this.#count++;
    return true;
  }

  getLast(probe: 'startup' | 'liveness' | 'readiness'): string | undefined {
    return this.#last.get(probe);
  }

  /** Why the container is not ready; undefined if it is, or if no probe has failed yet. */
  getShown({ started, ready }: { started: boolean; ready: boolean }): string | undefined {
    if (ready || (started && this.#shown?.startsWith('Startup'))) {
      this.#shown = undefined;
      this.#count = 0;
      this.#shownAtCount = 0;
    }
    const last = ready ? undefined : this.getLast(started ? 'readiness' : 'startup');
    if (last && last !== this.#shown && this.#count >= this.#shownAtCount * GROWTH_FACTOR) {
      this.#shown = last;
      this.#shownAtCount = Math.max(1, this.#count);
    }
    return this.#shown;
  }
}

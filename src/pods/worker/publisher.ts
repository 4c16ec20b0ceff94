import { sameContent } from '../../kube/compare.js';
import type { PodStatus } from '../../kube/types.js';
import type { PodSource } from '../source.js';
import { allStatuses } from '../statuses.js';
import type { PodContext } from './context.js';

/**
 * A pod that starts smoothly is reported once, as running. Each status on the way there would cost the API server as
 * much as that one, and make it wait.
 */
const QUIET_START_MS = 2000;
/** In a burst, a pod that has not started by then is only waiting its turn. It gets this for each pod that waits too. */
const TURN_MS = 30;

/** Passes a pod's status on to its source. */
export class Publisher {
  status: PodStatus;
  readonly #context: PodContext;
  readonly #source: PodSource;
  #quietUntil = Date.now() + QUIET_START_MS;
  #hasHadTurns = false;
  #isReported = false;

  constructor(context: PodContext, source: PodSource, status: PodStatus) {
    this.#context = context;
    this.#source = source;
    this.status = status;
  }

  get hasEverReported(): boolean {
    return this.#quietUntil === 0;
  }

  /** Until when a `Pending` status with nothing to tell would be held back; undefined once none would. */
  quietUntil(now: number): number | undefined {
    if (now >= this.#quietUntil && !this.#hasHadTurns && !this.hasEverReported) {
      this.#hasHadTurns = true;
      this.#quietUntil += TURN_MS * (this.#context.around.unreportedPods() - 1);
    }
    return now < this.#quietUntil ? this.#quietUntil : undefined;
  }

  /** `isStarting` says that work is under way with nothing in its way. Returns when to call again, if it held back. */
  publish(status: PodStatus, isStarting: boolean, now: number): number | undefined {
    const { checkpoint, story } = this.#context;
    const isQuiet = isStarting && status.phase === 'Pending' && this.quietUntil(now) !== undefined;
    const before = this.status;
    if (!sameContent(status, before)) {
      this.status = status;
      this.#isReported = false;
      this.#tellOfChanges(before);
    }
    if (isQuiet || this.#isReported) return isQuiet ? this.#quietUntil : undefined;

    this.#quietUntil = 0;
    this.#isReported = true;
    this.#source.report(checkpoint.record.pod, status);
    if (status.conditions && !sameContent(status.conditions, checkpoint.record.conditions))
      checkpoint.update({ conditions: status.conditions });
    if (status.conditions?.some(({ type, status: value }) => type === 'Ready' && value === 'True'))
      story.reach('ready');
    return undefined;
  }

  #tellOfChanges(before: PodStatus): void {
    const { checkpoint, story } = this.#context;
    const { name: pod, namespace, uid } = checkpoint.record.pod.metadata;
    const backingOff = (status: PodStatus): string[] =>
      allStatuses(status).flatMap(({ name, state }) => (state?.waiting?.reason === 'CrashLoopBackOff' ? name : []));
    for (const name of backingOff(this.status)) {
      if (backingOff(before).includes(name)) continue;
      story.warn('BackOff', `Back-off restarting failed container ${name} in pod ${pod}_${namespace}(${uid})`, name);
    }
  }
}

import { sameContent } from '../../kube/compare.js';
import { isReady } from '../../kube/conditions.js';
import type { PodStatus } from '../../kube/types.js';
import { allStatuses } from '../../pod-api/pod.js';
import type { PodSource } from '../../pod-api/source.js';
import type { PodContext } from './context.js';

/**
 * A pod that starts smoothly is reported once, as running. Each status on the way there would cost the API server as
 * much as that one, and make it wait.
 */
const QUIET_START_MS = 2000;
/** In a burst most pods are then only waiting their turn, so that wait is extended once, for each other such pod. */
const BURST_WAIT = { perPodMs: 30, mostMs: 10_000 };

/** Passes a pod's status on to its source. */
export class StatusManager {
  status: PodStatus;
  readonly #context: PodContext;
  readonly #source: PodSource;
  #quietUntil = Date.now() + QUIET_START_MS;
  #stage: 'quiet' | 'extended' | 'reported' = 'quiet';
  #isReported = false;

  constructor(context: PodContext, source: PodSource, status: PodStatus) {
    this.#context = context;
    this.#source = source;
    this.status = status;
  }

  get hasEverReported(): boolean {
    return this.#stage === 'reported';
  }

  /** Until when a `Pending` status with nothing to tell would be held back; undefined once none would. */
  quietUntil(now: number): number | undefined {
    return !this.hasEverReported && now < this.#quietUntil ? this.#quietUntil : undefined;
  }

  /** `isStarting` says that work is under way with nothing in its way. Returns when to call again, if it held back. */
  publish(status: PodStatus, isStarting: boolean, now: number): number | undefined {
    const { checkpoint, events } = this.#context;
    const mayWait = isStarting && status.phase === 'Pending';
    if (mayWait && this.#stage === 'quiet' && now >= this.#quietUntil) this.#extendQuiet();
    const isQuiet = mayWait && this.quietUntil(now) !== undefined;
    const before = this.status;
    if (!sameContent(status, before)) {
      this.status = status;
      this.#isReported = false;
      this.#reportBackoff(before);
    }
    if (isQuiet || this.#isReported) return isQuiet ? this.#quietUntil : undefined;

    this.#stage = 'reported';
    this.#isReported = true;
    this.#source.report(checkpoint.record.pod, status);
    if (status.conditions && !sameContent(status.conditions, checkpoint.record.conditions))
      checkpoint.update({ conditions: status.conditions });
    if (isReady(status)) events.mark('ready');
    return undefined;
  }

  #extendQuiet(): void {
    const others = this.#context.deps.unreportedPods() - 1;
    this.#quietUntil += Math.min(others * BURST_WAIT.perPodMs, BURST_WAIT.mostMs);
    this.#stage = 'extended';
  }

  #reportBackoff(before: PodStatus): void {
    const { checkpoint, events } = this.#context;
    const { name: pod, namespace, uid } = checkpoint.record.pod.metadata;
    const backingOff = (status: PodStatus): string[] =>
      allStatuses(status).flatMap(({ name, state }) => (state?.waiting?.reason === 'CrashLoopBackOff' ? name : []));
    for (const name of backingOff(this.status)) {
      if (backingOff(before).includes(name)) continue;
      events.warn('BackOff', `Back-off restarting failed container ${name} in pod ${pod}_${namespace}(${uid})`, name);
    }
  }
}

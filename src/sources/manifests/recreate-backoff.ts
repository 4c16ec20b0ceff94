import type { Pod } from '../../kube/types.js';
import { allStatuses } from '../../pod-api/pod.js';
import { STOPPED } from '../../pod-api/runner.js';
import { type Backoff, delayAfter } from '../../time/backoff.js';

const BACKOFF: Backoff = { initialMs: 30_000, maxMs: 30 * 60_000 };

/**
 * When to replace a pod that the node has refused or evicted. In a cluster a controller would, and here nobody else
 * can. A new agent tries at once, since its operator may have just changed the policy.
 */
export class RecreateBackoff {
  /** By the pod's key. */
  readonly #waits = new Map<string, { uid: string; failures: number; until: number }>();

  /** Notes that a pod has finished while this agent ran. */
  note(key: string, pod: Pod, now: number): void {
    const earlier = this.#waits.get(key);
    if (earlier?.uid === pod.metadata.uid || !wasRejected(pod)) return;
    const failures = (earlier?.failures ?? 0) + 1;
    this.#waits.set(key, { uid: pod.metadata.uid, failures, until: now + delayAfter(failures, BACKOFF) });
  }

  isDue(key: string, pod: Pod, now: number): boolean {
    return wasRejected(pod) && now >= (this.#waits.get(key)?.until ?? 0);
  }

  forget(key: string): void {
    this.#waits.delete(key);
  }
}

/** Only the node gives a pod as a whole a reason. A pod that must not restart qualifies only if nothing of it ran. */
export function wasRejected({ spec, status }: Pod): boolean {
  if (status?.phase !== 'Failed' || !status.reason) return false;
  if (status.reason === 'DeadlineExceeded' || status.reason === STOPPED.reason) return false;
  if (spec.restartPolicy !== 'Never') return true;
  return status.reason !== 'Evicted' && allStatuses(status).every(({ containerID }) => !containerID);
}

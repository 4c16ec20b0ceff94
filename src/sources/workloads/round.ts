import type { Pod, PodStatus } from '../../kube/types.js';
import { hasFinished } from '../../pod-api/pod.js';
import { earliest } from '../../time/timers.js';
import { markDeleted } from '../manifests/declared.js';
import type { OwnedPod } from './record.js';

/** All that a round knows of the world. Pods are given by UID. */
export interface Facts {
  /** Milliseconds since the epoch. */
  now: number;
  nodeName: string;
  /** The newest of each pod that the node has reported on. */
  statuses: ReadonlyMap<string, PodStatus>;
  /** Deleted pods that have stopped. */
  gone: ReadonlySet<string>;
  /** Pods and Jobs that somebody has asked to run anew. */
  restarts: ReadonlySet<string>;
  newUid(): string;
}

/** One pass over the workloads: answers questions about their pods, and notes when an answer will change by itself. */
export class Round {
  readonly facts: Facts;
  wakeAt: number | undefined;

  constructor(facts: Facts) {
    this.facts = facts;
  }

  /** If the time is still to come, the next round is due by then. */
  hasReached(time: number): boolean {
    if (time > this.facts.now) this.wakeAt = earliest([this.wakeAt, time]);
    return time <= this.facts.now;
  }

  getStatus({ pod }: OwnedPod): PodStatus | undefined {
    return pod.status ?? this.facts.statuses.get(pod.metadata.uid);
  }

  isAvailable(owned: OwnedPod, minReadySeconds = 0): boolean {
    const status = this.getStatus(owned);
    const ready = status?.conditions?.find(({ type }) => type === 'Ready');
    if (isTerminating(owned) || hasFinished(status) || ready?.status !== 'True') return false;
    return (
      minReadySeconds === 0 || this.hasReached(Date.parse(ready.lastTransitionTime ?? '') + minReadySeconds * 1000)
    );
  }

  isRestarted({ pod }: OwnedPod): boolean {
    return this.facts.restarts.has(pod.metadata.uid);
  }

  /** Records the end of each pod that has just finished, and answers those. */
  noteFinished(pods: OwnedPod[]): OwnedPod[] {
    const finished = pods.filter((owned) => !owned.pod.status && hasFinished(this.getStatus(owned)));
    for (const owned of finished) {
      owned.pod = { ...owned.pod, status: this.getStatus(owned) };
      owned.finishedAt = this.facts.now;
    }
    return finished;
  }

  dropGone(pods: OwnedPod[]): OwnedPod[] {
    return pods.filter(({ pod }) => !this.facts.gone.has(pod.metadata.uid));
  }

  delete(pods: OwnedPod[]): void {
    for (const owned of pods) owned.pod = markDeleted(owned.pod, this.facts.now);
  }
}

export function isTerminating({ pod }: { pod: Pod }): boolean {
  return pod.metadata.deletionTimestamp !== undefined;
}

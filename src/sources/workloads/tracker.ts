import { randomUUID } from 'node:crypto';
import type { PodStatus } from '../../kube/types.js';
import { reconcile, type WantedWorkloads } from './reconcile.js';
import { listPods, type WorkloadRecords } from './record.js';

/** Collects status changes of workloads' pods, for the next round. Pods are given by UID. */
export class Tracker {
  /** When the next round is due if no pod changes, in milliseconds since the epoch. */
  wakeAt: number | undefined;
  readonly #nodeName: string;
  readonly #statuses = new Map<string, PodStatus>();
  readonly #gone = new Set<string>();

  constructor(nodeName: string) {
    this.#nodeName = nodeName;
  }

  report(uid: string, status: PodStatus): void {
    this.#statuses.set(uid, status);
  }

  finishDeletion(uid: string): void {
    this.#gone.add(uid);
  }

  /** News is kept while `records` has its pod, so a round whose result could not be stored can be repeated. */
  reconcile(
    wanted: WantedWorkloads,
    records: WorkloadRecords,
    restarts: ReadonlySet<string> = new Set(),
  ): WorkloadRecords {
    const [statuses, gone] = [this.#statuses, this.#gone];
    const known = new Set(listPods(records).map(({ metadata }) => metadata.uid));
    for (const news of [statuses, gone]) for (const uid of news.keys()) if (!known.has(uid)) news.delete(uid);
    const facts = { now: Date.now(), nodeName: this.#nodeName, statuses, gone, restarts, newUid: randomUUID };
    const next = reconcile(wanted, records, facts);
    this.wakeAt = next.wakeAt;
    return next.records;
  }
}

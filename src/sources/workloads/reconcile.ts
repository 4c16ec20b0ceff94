// Turns workloads into pods, as a cluster's controllers would. Pure: the same input gives the same output.

import type { Pod } from '../../kube/types.js';
import { planCronJob } from './cron-job.js';
import { planJob } from './job.js';
import { countFinished } from './job-progress.js';
import { listOwnedPods, type OwnedPod, type WorkloadRecord, type WorkloadRecords } from './record.js';
import { planReplicas, planStatefulSet } from './replicas.js';
import { type Facts, Round } from './round.js';
import { createJobPod, createReplica, createStatefulPod } from './template.js';
import { type DeclaredWorkload, getTemplate } from './workload.js';

/** A Job that has run is remembered after its manifest has gone, so that a file which comes back does not run it again. */
const MAX_REMOVED_JOBS = 1000;

/** By key. `unknown` stands for a manifest that cannot be read at the moment: its pods stay as they are. */
export type WantedWorkloads = ReadonlyMap<string, DeclaredWorkload | 'unknown'>;

export interface Reconciled {
  records: WorkloadRecords;
  /** When another round is due even if nothing happens. */
  wakeAt?: number;
}

/** Leaves its arguments as they are. The pods that should exist now are those of the new records. */
export function reconcile(wanted: WantedWorkloads, before: WorkloadRecords, facts: Facts): Reconciled {
  const round = new Round(facts);
  const records = new Map(Object.entries(before).map(([key, record]) => [key, copyRecord(record)]));
  for (const [key, record] of records) {
    round.noteFinished(record.pods);
    record.pods = round.dropGone(record.pods);
    for (const job of record.jobs) countFinished(job, round);
    if (wanted.has(key)) continue;
    record.isRemoved = true;
    round.delete(listOwnedPods(record));
  }

  for (const [key, workload] of wanted) {
    if (workload === 'unknown') continue;
    const record = records.get(key) ?? createRecord(workload, facts);
    records.set(key, record);
    delete record.isRemoved;
    plan(record, workload, round);
  }

  const ended = [...records].filter(([, record]) => record.isRemoved && listOwnedPods(record).length === 0);
  const remembered = new Set(ended.filter(([, { kind }]) => kind === 'Job').slice(-MAX_REMOVED_JOBS));
  for (const entry of ended) if (!remembered.has(entry)) records.delete(entry[0]);
  return { records: Object.fromEntries(records), wakeAt: round.wakeAt };
}

/** A pod such as the workload would make, whatever its number of replicas or its schedule. */
export function createSamplePod({ object, revision }: DeclaredWorkload, nodeName: string): Pod {
  const facts = { now: 0, nodeName, newUid: () => 'sample' };
  const owner = createRecord({ object, revision }, facts);
  if (object.kind === 'StatefulSet') return createStatefulPod(owner, { object, revision }, 0, facts).pod;
  if (object.kind !== 'Job' && object.kind !== 'CronJob') return createReplica(owner, { object, revision }, facts).pod;
  const index = object.kind === 'Job' && object.spec.completionMode === 'Indexed' ? 0 : undefined;
  return createJobPod(owner, { ...owner, revision }, getTemplate(object), index, facts).pod;
}

function plan(record: WorkloadRecord, { object, revision }: DeclaredWorkload, round: Round): void {
  switch (object.kind) {
    case 'StatefulSet':
      return planStatefulSet(record, { object, revision }, round);
    case 'Job':
      return planJob(record, { object, revision }, round);
    case 'CronJob':
      return planCronJob(record, { object, revision }, round);
    default:
      return planReplicas(record, { object, revision }, round);
  }
}

function createRecord({ object: { kind, metadata } }: DeclaredWorkload, facts: Pick<Facts, 'newUid'>): WorkloadRecord {
  return {
    kind,
    namespace: metadata.namespace,
    name: metadata.name,
    uid: facts.newUid(),
    pods: [],
    jobs: [],
    failures: 0,
  };
}

/** Copies all that a round changes in place. Pods and rules are only ever replaced, so they are shared. */
function copyRecord(record: WorkloadRecord): WorkloadRecord {
  const copyPods = (pods: OwnedPod[]): OwnedPod[] => pods.map((owned) => ({ ...owned }));
  const jobs = record.jobs.map((job) => ({
    ...job,
    pods: copyPods(job.pods),
    openIndexes: { ...job.openIndexes },
    failedIndexes: [...job.failedIndexes],
  }));
  return { ...record, pods: copyPods(record.pods), jobs };
}

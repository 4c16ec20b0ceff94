// What is remembered of a workload between rounds. It is plain data, and a folder's ledger stores it.
import type { Pod } from '../../kube/types.js';
import type { JobRules, PodTemplate, Workload } from './workload.js';

/** By the workload's key. */
export type WorkloadRecords = Record<string, WorkloadRecord>;

export interface WorkloadRecord {
  kind: Workload['kind'];
  namespace: string;
  name: string;
  uid: string;
  /** Its replicas. */
  pods: OwnedPod[];
  /** A Job has one, and a CronJob one for each time that it is still remembered to have run. */
  jobs: JobRecord[];
  /** How many replicas were replaced after a failure since all were last available. */
  failures: number;
  /** The last template that was meant for all its replicas. */
  released?: { revision: string; template: PodTemplate };
  /** A CronJob's times up to this one are dealt with. */
  scheduledAt?: number;
  /** A CronJob's schedule that has no next time, such as 30 February. Finding that out is slow, so it is done once. */
  emptySchedule?: string;
  /** The agent's namespace when the manifest last declared it. */
  defaultNamespace?: string;
  /** Its manifest has gone. */
  isRemoved?: true;
}

export interface OwnedPod {
  /** With its last status once it has finished. */
  pod: Pod;
  revision: string;
  /** Its ordinal in a StatefulSet, or its index in a Job. */
  index?: number;
  finishedAt?: number;
  /** Its Job has stopped it, so the way that it ends says nothing about its work. */
  isDiscarded?: true;
}

export interface JobRecord {
  name: string;
  uid: string;
  revision: string;
  rules: JobRules;
  /** In a CronJob, whose edits apply only to later Jobs. */
  template?: PodTemplate;
  /** Those that run, and the last that have finished. */
  pods: OwnedPod[];
  /** Absent while it is suspended. */
  startedAt?: number;
  succeeded: number;
  failed: number;
  /** The failures since the last success. */
  streak: Failures;
  /** Of the container that failed last. */
  exitCode?: number;
  /** The indexes below this have succeeded, unless they are open or have failed. */
  nextIndex: number;
  openIndexes: Record<number, Failures>;
  failedIndexes: number[];
  result?: JobResult;
  /** Its pods are being deleted, and then it is forgotten. */
  isDeleted?: true;
}

export interface Failures {
  count: number;
  lastAt: number;
}

export interface JobResult {
  type: 'Complete' | 'Failed';
  /** As in the condition of a Job. */
  reason: string;
  message: string;
  /** Of the container that failed last, if one did. */
  exitCode?: number;
  at: number;
}

export function listOwnedPods({ pods, jobs }: WorkloadRecord): OwnedPod[] {
  return [...pods, ...jobs.flatMap((job) => job.pods)];
}

export function listPods(records: WorkloadRecords): Pod[] {
  return Object.values(records).flatMap((record) => listOwnedPods(record).map(({ pod }) => pod));
}

// The objects of which controllers make pods, with the API server's defaults, and the fields that matter on one machine.
import type { Metadata, PersistentVolumeClaim, PodSpec } from '../../kube/types.js';

export type Workload = Replicated | StatefulSet | Job | CronJob;

export type Replicated = WorkloadObject<
  'Deployment' | 'ReplicaSet' | 'ReplicationController' | 'DaemonSet',
  ReplicatedSpec
>;
export type StatefulSet = WorkloadObject<'StatefulSet', StatefulSetSpec>;
export type Job = WorkloadObject<'Job', JobSpec>;
export type CronJob = WorkloadObject<'CronJob', CronJobSpec>;

interface WorkloadObject<Kind, Spec> {
  apiVersion: string;
  kind: Kind;
  metadata: Metadata & { namespace: string };
  spec: Spec;
}

export interface DeclaredWorkload<Type extends Workload = Workload> {
  object: Type;
  /** Changes with every edit that needs new pods, and with no other. */
  revision: string;
}

export interface PodTemplate {
  metadata?: Pick<Metadata, 'labels' | 'annotations'>;
  spec: PodSpec;
}

export interface UpdateStrategy {
  type?: 'RollingUpdate' | 'Recreate' | 'OnDelete';
  rollingUpdate?: { maxSurge?: number | string; maxUnavailable?: number | string; partition?: number };
}

export interface ReplicatedSpec {
  template: PodTemplate;
  /** Absent in a DaemonSet, which has one pod here. */
  replicas?: number;
  minReadySeconds?: number;
  paused?: boolean;
  strategy?: UpdateStrategy;
  updateStrategy?: UpdateStrategy;
}

export interface StatefulSetSpec extends ReplicatedSpec {
  serviceName?: string;
  podManagementPolicy?: 'OrderedReady' | 'Parallel';
  ordinals?: { start?: number };
  volumeClaimTemplates?: PersistentVolumeClaim[];
}

export interface JobSpec extends JobRules {
  template: PodTemplate;
}

export interface JobRules {
  /** Absent where the pods share a queue of work, and the first to succeed ends it. */
  completions?: number;
  parallelism: number;
  completionMode: 'NonIndexed' | 'Indexed';
  backoffLimit: number;
  backoffLimitPerIndex?: number;
  maxFailedIndexes?: number;
  activeDeadlineSeconds?: number;
  ttlSecondsAfterFinished?: number;
  suspend?: boolean;
  podFailurePolicy?: { rules: PodFailureRule[] };
  successPolicy?: { rules: { succeededIndexes?: string; succeededCount?: number }[] };
}

export interface PodFailureRule {
  action: 'FailJob' | 'FailIndex' | 'Ignore' | 'Count';
  onExitCodes?: { containerName?: string; operator: 'In' | 'NotIn'; values: number[] };
  onPodConditions?: { type: string; status: string }[];
}

export interface CronJobSpec {
  schedule: string;
  timeZone?: string;
  startingDeadlineSeconds?: number;
  concurrencyPolicy: 'Allow' | 'Forbid' | 'Replace';
  suspend?: boolean;
  successfulJobsHistoryLimit: number;
  failedJobsHistoryLimit: number;
  jobTemplate: { spec: JobSpec };
}

export function getTemplate(workload: Workload): PodTemplate {
  return (workload.kind === 'CronJob' ? workload.spec.jobTemplate.spec : workload.spec).template;
}

/** How many pods it has when all goes well: a Job's in all, and the others' at one time. */
export function countPods(workload: Workload): number {
  if (workload.kind !== 'Job' && workload.kind !== 'CronJob') return workload.spec.replicas ?? 1;
  const { completions, parallelism } = workload.kind === 'Job' ? workload.spec : workload.spec.jobTemplate.spec;
  return completions ?? parallelism;
}

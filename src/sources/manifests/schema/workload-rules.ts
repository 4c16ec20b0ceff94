// The API server's rules that span several fields of a workload.
import { type LabelSelector, selectsLabels } from '../../../admission/selectors.js';
import { parseSchedule } from '../../workloads/schedule.js';
import type { CronJobSpec, JobSpec, Replicated, StatefulSet, Workload } from '../../workloads/workload.js';
import { type Violation, within } from './pod-rules.js';

/** These names become labels' values and host names. A CronJob's Jobs add eleven characters. */
const MAX_NAME_LENGTHS: Partial<Record<Workload['kind'], number>> = { Job: 63, CronJob: 52, StatefulSet: 63 };

export function* validateWorkload(workload: Workload): Generator<Violation> {
  const most = MAX_NAME_LENGTHS[workload.kind];
  if (most && workload.metadata.name.length > most) {
    yield { path: ['metadata', 'name'], message: `must be at most ${most} characters` };
  }
  if (workload.kind === 'Job') yield* within(['spec'], validateJob(workload.spec));
  else if (workload.kind === 'CronJob') yield* within(['spec'], validateCronJob(workload.spec));
  else yield* within(['spec'], validateReplicas(workload));
}

function* validateReplicas({ kind, spec }: Replicated | StatefulSet): Generator<Violation> {
  const { metadata, spec: podSpec } = spec.template;
  const labels = metadata?.labels ?? {};
  const { selector: given = labels } = spec as { selector?: Record<string, string> };
  const selector: LabelSelector = kind === 'ReplicationController' ? { matchLabels: given } : given;
  if (Object.keys(selector.matchLabels ?? {}).length + (selector.matchExpressions?.length ?? 0) === 0) {
    yield { path: ['selector'], message: 'must name at least one label of the template' };
  }
  if (!selectsLabels(selector, labels))
    yield { path: ['selector'], message: 'does not match spec.template.metadata.labels' };
  if (podSpec.restartPolicy !== 'Always') {
    yield {
      path: ['template', 'spec', 'restartPolicy'],
      message: `must be Always in a ${kind}; work that ends is a Job`,
    };
  }
  if (podSpec.activeDeadlineSeconds !== undefined) {
    yield { path: ['template', 'spec', 'activeDeadlineSeconds'], message: `cannot be used in a ${kind}` };
  }
  if (kind !== 'StatefulSet') return;
  for (const [index, claim] of (spec.volumeClaimTemplates ?? []).entries()) {
    if (!claim.metadata.name)
      yield { path: ['volumeClaimTemplates', index, 'metadata', 'name'], message: 'is required' };
  }
}

function* validateJob(spec: JobSpec): Generator<Violation> {
  const { restartPolicy } = spec.template.spec;
  if (restartPolicy === 'Always') {
    yield { path: ['template', 'spec', 'restartPolicy'], message: 'must be Never or OnFailure in a Job' };
  }
  const isIndexed = spec.completionMode === 'Indexed';
  if (isIndexed && spec.completions === undefined)
    yield { path: ['completions'], message: 'is required in an Indexed Job' };
  for (const field of ['backoffLimitPerIndex', 'successPolicy'] as const) {
    if (!isIndexed && spec[field] !== undefined) yield { path: [field], message: 'needs completionMode: Indexed' };
  }
  if (spec.podFailurePolicy && restartPolicy !== 'Never') {
    yield { path: ['podFailurePolicy'], message: 'needs restartPolicy: Never' };
  }
  if (spec.backoffLimitPerIndex !== undefined) return;
  if (spec.maxFailedIndexes !== undefined) yield { path: ['maxFailedIndexes'], message: 'needs backoffLimitPerIndex' };
  for (const [index, { action }] of (spec.podFailurePolicy?.rules ?? []).entries()) {
    if (action === 'FailIndex')
      yield { path: ['podFailurePolicy', 'rules', index, 'action'], message: 'needs backoffLimitPerIndex' };
  }
}

function* validateCronJob({ schedule, timeZone, jobTemplate }: CronJobSpec): Generator<Violation> {
  if (!isSchedule(schedule)) {
    yield { path: ['schedule'], message: 'must be five fields such as "*/5 * * * *", or a word such as "@daily"' };
  }
  if (!isSchedule(schedule, timeZone))
    yield { path: ['timeZone'], message: 'must be a time zone such as Europe/Paris' };
  yield* within(['jobTemplate', 'spec'], validateJob(jobTemplate.spec));
}

function isSchedule(schedule: string, timeZone?: string): boolean {
  try {
    parseSchedule(schedule, timeZone).findNext(0);
    return true;
  } catch {
    return false;
  }
}

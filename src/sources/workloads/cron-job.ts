import { addJob, dropDeletedJobs, isJobRestarted, runJob } from './job.js';
import type { JobRecord, WorkloadRecord } from './record.js';
import type { Round } from './round.js';
import { parseSchedule } from './schedule.js';
import type { CronJob, CronJobSpec, DeclaredWorkload } from './workload.js';

/** Of the times that were missed, only the last gets a Job. */
export function planCronJob(record: WorkloadRecord, wanted: DeclaredWorkload<CronJob>, round: Round): void {
  const { spec } = wanted.object;
  const { template, ...rules } = spec.jobTemplate.spec;
  const start = (name: string): unknown => addJob(record, { name, revision: wanted.revision, rules, template }, round);
  for (const job of record.jobs.filter((it) => !it.isDeleted && isJobRestarted(it, round))) {
    job.isDeleted = true;
    start(job.name);
  }

  const due = takeDueTime(record, spec, round);
  if (due !== undefined) {
    if (spec.concurrencyPolicy === 'Replace') for (const job of record.jobs.filter(isActive)) job.isDeleted = true;
    start(`${record.name}-${Math.floor(due / 60_000)}`);
  }

  const limits = { Complete: spec.successfulJobsHistoryLimit, Failed: spec.failedJobsHistoryLimit };
  for (const job of record.jobs.toReversed()) {
    if (job.result && !job.isDeleted && --limits[job.result.type] < 0) job.isDeleted = true;
  }
  dropDeletedJobs(record, round);
  for (const job of record.jobs) if (!job.isDeleted) runJob(record, job, job.template ?? template, round);
}

/** The time for which a Job is to start now, if any. No time is answered twice. */
function takeDueTime(record: WorkloadRecord, spec: CronJobSpec, round: Round): number | undefined {
  const { now } = round.facts;
  record.scheduledAt ??= now;
  if (spec.suspend || spec.schedule === record.emptySchedule) return undefined;
  const schedule = parseSchedule(spec.schedule, spec.timeZone);
  const missed = schedule.findLast(record.scheduledAt, now);
  const next = schedule.findNext(missed ?? record.scheduledAt);
  if (next === undefined) record.emptySchedule = spec.schedule;
  else round.hasReached(next);

  if (missed === undefined || (spec.concurrencyPolicy === 'Forbid' && record.jobs.some(isActive))) return undefined;
  record.scheduledAt = missed;
  const secondsLate = Math.floor((now - missed) / 1000);
  return secondsLate > (spec.startingDeadlineSeconds ?? secondsLate) ? undefined : missed;
}

function isActive({ result, pods }: JobRecord): boolean {
  return !result || pods.some(({ pod }) => !pod.status);
}

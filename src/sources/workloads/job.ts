// Starts and stops the pods of a Job.
import { type Backoff, delayAfter } from '../../time/backoff.js';
import { countFinished, NO_FAILURES } from './job-progress.js';
import type { Failures, JobRecord, OwnedPod, WorkloadRecord } from './record.js';
import { isTerminating, type Round } from './round.js';
import { createJobPod } from './template.js';
import type { DeclaredWorkload, Job, PodTemplate } from './workload.js';

const BACKOFF: Backoff = { initialMs: 10_000, maxMs: 10 * 60_000 };
/** The counts live in the record, so a Job with many completions need not keep all its pods. */
const KEPT_FINISHED_PODS = 50;
/** More pods than this would only wait for room. */
const MAX_PARALLELISM = 250;

/** A changed Job runs anew, once the pods of the earlier one have stopped. */
export function planJob(record: WorkloadRecord, { object, revision }: DeclaredWorkload<Job>, round: Round): void {
  const { template, ...rules } = object.spec;
  for (const job of record.jobs) {
    if (job.revision !== revision || isJobRestarted(job, round)) job.isDeleted = true;
  }
  dropDeletedJobs(record, round);
  const job = record.jobs[0] ?? addJob(record, { name: record.name, revision, rules }, round);
  if (job.isDeleted) return;
  job.rules = rules;
  runJob(record, job, template, round);
}

export function addJob(
  record: WorkloadRecord,
  given: Pick<JobRecord, 'name' | 'revision' | 'rules' | 'template'>,
  { facts }: Round,
): JobRecord {
  const progress = { succeeded: 0, failed: 0, streak: NO_FAILURES, nextIndex: 0, openIndexes: {}, failedIndexes: [] };
  const job = { ...given, ...progress, uid: facts.newUid(), pods: [] };
  record.jobs.push(job);
  return job;
}

/** Whether somebody has restarted a Job that has ended, or one of its pods. */
export function isJobRestarted({ uid, result, pods }: JobRecord, round: Round): boolean {
  return result !== undefined && (round.facts.restarts.has(uid) || pods.some((owned) => round.isRestarted(owned)));
}

export function dropDeletedJobs(record: WorkloadRecord, round: Round): void {
  for (const job of record.jobs) if (job.isDeleted) discard(job.pods, round);
  record.jobs = record.jobs.filter(({ isDeleted, pods }) => !isDeleted || pods.length > 0);
}

export function runJob(record: WorkloadRecord, job: JobRecord, template: PodTemplate, round: Round): void {
  const { rules } = job;
  if (rules.suspend) delete job.startedAt;
  else job.startedAt ??= round.facts.now;
  // The rules may be new, and a deadline needs its timer from the start.
  countFinished(job, round);

  const unfinished = job.pods.filter(({ pod }) => !pod.status);
  const finished = job.pods.filter((owned) => owned.pod.status && !isTerminating(owned));
  const kept = finished.sort((a, b) => Number(a.finishedAt) - Number(b.finishedAt)).splice(-KEPT_FINISHED_PODS);
  round.delete(finished);
  if (job.result) {
    discard(unfinished, round);
    const ttl = rules.ttlSecondsAfterFinished;
    if (ttl !== undefined && round.hasReached(job.result.at + ttl * 1000)) round.delete(kept);
    return;
  }

  const limit = rules.suspend ? 0 : Math.min(rules.parallelism, MAX_PARALLELISM);
  discard(
    unfinished.filter((owned) => round.isRestarted(owned)),
    round,
  );
  discard(unfinished.filter((owned) => !isTerminating(owned)).slice(limit), round);
  if (rules.backoffLimitPerIndex === undefined && !isBackoffOver(job.streak, round)) return;

  // A pod that is stopping keeps its place, so that no work is ever done by two at once.
  const room = Math.min(limit, countRemaining(job)) - unfinished.length;
  for (const index of chooseIndexes(job, unfinished, Math.max(room, 0), round)) {
    job.pods.push(createJobPod(record, job, template, index, round.facts));
  }
}

function countRemaining({ rules: { completions }, succeeded, failedIndexes }: JobRecord): number {
  if (completions === undefined) return succeeded > 0 ? 0 : Number.POSITIVE_INFINITY;
  return completions - succeeded - failedIndexes.length;
}

/** Opens the indexes of up to `count` new pods, the lowest first. */
function chooseIndexes(job: JobRecord, unfinished: OwnedPod[], count: number, round: Round): (number | undefined)[] {
  const { completionMode, completions = 0, backoffLimitPerIndex } = job.rules;
  if (completionMode !== 'Indexed') return Array.from({ length: count }, () => undefined);
  const taken = new Set(unfinished.map(({ index }) => index));
  const chosen = Object.entries(job.openIndexes)
    .filter(([index]) => !taken.has(Number(index)))
    .filter(([, failures]) => backoffLimitPerIndex === undefined || isBackoffOver(failures, round))
    .map(([index]) => Number(index))
    .slice(0, count);
  while (chosen.length < count && job.nextIndex < completions) {
    job.openIndexes[job.nextIndex] = NO_FAILURES;
    chosen.push(job.nextIndex++);
  }
  return chosen;
}

function isBackoffOver({ count, lastAt }: Failures, round: Round): boolean {
  return lastAt === 0 || round.hasReached(lastAt + delayAfter(Math.max(count, 1), BACKOFF));
}

function discard(pods: OwnedPod[], round: Round): void {
  for (const owned of pods) owned.isDiscarded = true;
  round.delete(pods);
}

// Counts the pods of a Job as they end, and says when it has succeeded or failed. The reasons are Kubernetes' own.
import type { PodStatus } from '../../kube/types.js';
import { allStatuses, isSidecar } from '../../pod-api/pod.js';
import { STOPPED } from '../../pod-api/runner.js';
import type { Failures, JobRecord, JobResult, OwnedPod } from './record.js';
import type { Round } from './round.js';
import type { PodFailureRule } from './workload.js';

type Verdict = Omit<JobResult, 'at'>;

export const NO_FAILURES: Failures = { count: 0, lastAt: 0 };

/** Each pod is counted once, in the round that records its end. */
export function countFinished(job: JobRecord, round: Round): void {
  for (const owned of round.noteFinished(job.pods)) {
    if (owned.isDiscarded || job.result) continue;
    if (owned.pod.status?.phase === 'Succeeded') countSuccess(job, owned);
    else countFailure(job, owned, round.facts.now);
  }
  job.pods = round.dropGone(job.pods);
  const verdict = job.result ? undefined : (findFailure(job, round) ?? findSuccess(job) ?? findTimeout(job, round));
  if (verdict) job.result = { exitCode: job.exitCode, ...verdict, at: round.facts.now };
}

/** The ranges of a text such as `1,3-5`. */
function parseIndexes(text: string): [first: number, last: number][] {
  return text.split(',').map((range) => {
    const [first = 0, last = first] = range.split('-').map(Number);
    return [first, last];
  });
}

function countSuccess(job: JobRecord, { index }: OwnedPod): void {
  job.succeeded += 1;
  job.streak = NO_FAILURES;
  if (index !== undefined) delete job.openIndexes[index];
}

function countFailure(job: JobRecord, owned: OwnedPod, now: number): void {
  const { metadata, status = {} } = owned.pod;
  const fail = (reason: string, message: string): void => {
    job.result = { ...failed(reason, message), exitCode: job.exitCode, at: now };
  };
  job.exitCode = findExitCode(owned, status) ?? job.exitCode;
  if (status.reason === STOPPED.reason) return fail(STOPPED.reason, `Pod ${metadata.name} was stopped by "agent stop"`);

  const rules = job.rules.podFailurePolicy?.rules ?? [];
  const matched = rules.findIndex((rule) => matchesRule(rule, status));
  const action = rules[matched]?.action;
  job.streak = { count: job.streak.count + 1, lastAt: now };
  if (action !== 'Ignore') job.failed += 1;
  if (action === 'FailJob') return fail('PodFailurePolicy', `Pod ${metadata.name} matched FailJob rule ${matched}`);
  if (owned.index === undefined) return;

  const count = (job.openIndexes[owned.index]?.count ?? 0) + Number(action !== 'Ignore');
  job.openIndexes[owned.index] = { count, lastAt: now };
  if (action === 'FailIndex' || count > (job.rules.backoffLimitPerIndex ?? Number.POSITIVE_INFINITY)) {
    delete job.openIndexes[owned.index];
    job.failedIndexes.push(owned.index);
  }
}

function matchesRule({ onExitCodes, onPodConditions = [] }: PodFailureRule, status: PodStatus): boolean {
  if (!onExitCodes) {
    return onPodConditions.some((wanted) =>
      status.conditions?.some((it) => it.type === wanted.type && it.status === wanted.status),
    );
  }
  const { containerName, operator, values } = onExitCodes;
  return allStatuses(status).some(({ name, state }) => {
    const code = state?.terminated?.exitCode;
    return code && name === (containerName ?? name) && values.includes(code) === (operator === 'In');
  });
}

function findFailure(job: JobRecord, round: Round): Verdict | undefined {
  const { backoffLimit, maxFailedIndexes = Number.POSITIVE_INFINITY, completions } = job.rules;
  const exceeded = failed('BackoffLimitExceeded', 'Job has reached the specified backoff limit');
  if (job.failed > backoffLimit) return exceeded;

  // Containers that are restarted in place fail without their pod.
  let restarts = 0;
  let { exitCode } = job;
  for (const owned of job.pods.filter(({ pod }) => pod.spec.restartPolicy === 'OnFailure' && !pod.status)) {
    const status = round.getStatus(owned) ?? {};
    restarts += allStatuses(status).reduce((sum, { restartCount }) => sum + restartCount, 0);
    exitCode = findExitCode(owned, status) ?? exitCode;
  }
  if (restarts >= Math.max(backoffLimit, 1)) return { ...exceeded, exitCode };

  const { length } = job.failedIndexes;
  if (length > maxFailedIndexes) {
    return failed('MaxFailedIndexesExceeded', 'Job has exceeded the specified maximal number of failed indexes');
  }
  if (length === 0 || length + job.succeeded !== completions) return undefined;
  return failed('FailedIndexes', `Job has failed indexes: ${job.failedIndexes.toSorted((a, b) => a - b).join(',')}`);
}

function findSuccess(job: JobRecord): Verdict | undefined {
  const { completions, successPolicy } = job.rules;
  const isComplete =
    completions === undefined
      ? job.succeeded > 0 && job.pods.every(({ pod }) => pod.status)
      : job.succeeded >= completions;
  if (isComplete) {
    return { type: 'Complete', reason: 'CompletionsReached', message: 'Reached expected number of succeeded pods' };
  }
  const matched = (successPolicy?.rules ?? []).findIndex(({ succeededIndexes, succeededCount }) => {
    if (succeededIndexes === undefined) return job.succeeded >= Number(succeededCount);
    const ranges = parseIndexes(succeededIndexes);
    const listed = ranges.reduce((sum, [first, last]) => sum + last - first + 1, 0);
    const begun = ranges.reduce(
      (sum, [first, last]) => sum + Math.max(Math.min(last + 1, job.nextIndex) - first, 0),
      0,
    );
    const others = [...Object.keys(job.openIndexes).map(Number), ...job.failedIndexes];
    const missing = others.filter((index) => ranges.some(([first, last]) => index >= first && index <= last));
    return begun - missing.length >= (succeededCount ?? listed);
  });
  return matched < 0 ? undefined : { type: 'Complete', reason: 'SuccessPolicy', message: `Matched rule ${matched}` };
}

function findTimeout({ rules: { activeDeadlineSeconds }, startedAt }: JobRecord, round: Round): Verdict | undefined {
  if (activeDeadlineSeconds === undefined || startedAt === undefined) return undefined;
  if (!round.hasReached(startedAt + activeDeadlineSeconds * 1000)) return undefined;
  return failed('DeadlineExceeded', 'Job was active longer than specified deadline');
}

/** The node itself ends a sidecar, so its code says nothing. */
function findExitCode({ pod }: OwnedPod, status: PodStatus): number | undefined {
  const sidecars = pod.spec.initContainers?.filter(isSidecar).map(({ name }) => name);
  return allStatuses(status)
    .filter(({ name }) => !sidecars?.includes(name))
    .map(({ state, lastState }) => (state?.terminated ?? lastState?.terminated)?.exitCode)
    .find(Boolean);
}

function failed(reason: string, message: string): Verdict {
  return { type: 'Failed', reason, message };
}

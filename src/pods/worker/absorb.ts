// Brings a pod's record up to date with what the runtime has.
import type { Container } from '../../kube/types.js';
import type { Exited, RuntimeContainer } from '../../runtime/contract.js';
import { logTail } from '../logs/read.js';
import { amendRun, type PodContext } from './context.js';
import type { Observed } from './plan.js';
import { membersOf } from './progress.js';
import { isLive, type Run } from './record.js';

/** kubelet's limits on a termination message that is taken from the log. */
const LOG_TAIL = { lines: 80, bytes: 2048 };

/** `observed` must have been read after the newest run was recorded: a container that is not in it is taken for lost. */
export async function absorb(context: PodContext, observed: Observed): Promise<void> {
  const { checkpoint } = context;
  const { record } = checkpoint;
  const ips = record.pod.spec.hostNetwork ? [] : observed.sandboxes.find(({ ready }) => ready)?.ips;
  if (ips && String(ips) !== String(record.ips)) checkpoint.update({ ips });

  for (const { container, run: recorded } of membersOf(record)) {
    const run = adoptUnrecorded(context, container, recorded, observed) ?? recorded;
    if (!isLive(run)) continue;
    const actual = observed.containers.find(({ id }) => id === run.id);
    const change = actual ? await newsOf(context, container, run, actual) : { end: vanished(run) };
    if (change) amendRun(context, container.name, run.id, change);
  }
}

/** A container that has run, and that the record does not know, means that the checkpoint was lost. It still counts. */
function adoptUnrecorded(
  { checkpoint }: PodContext,
  container: Container,
  recorded: Run | undefined,
  { containers }: Observed,
): Run | undefined {
  const newest = containers
    .filter(
      ({ name, attempt, state }) =>
        name === container.name && attempt > (recorded?.attempt ?? -1) && 'startedAt' in state && state.startedAt,
    )
    .sort((a, b) => b.attempt - a.attempt)[0];
  if (!newest) return undefined;
  const { id, sandboxId, attempt, imageName, imageRef } = newest;
  const run = { id, sandboxId, attempt, imageRef, image: imageName, streak: 0 };
  checkpoint.update({ runs: { [container.name]: run } });
  return run;
}

async function newsOf(
  context: PodContext,
  container: Container,
  run: Run,
  actual: RuntimeContainer,
): Promise<Partial<Run> | undefined> {
  const { state, imageRef, sandboxId } = actual;
  if (state.is === 'created' || state.is === 'unknown') return undefined;
  const isFirstSight = run.startedAt === undefined || run.sandboxId !== sandboxId;
  if (isFirstSight)
    for (const sentence of actual.unenforced ?? []) context.story.warn('NotEnforced', sentence, container.name);
  const known = { imageRef, sandboxId, startedAt: state.startedAt };
  if (state.is === 'exited') return { ...known, end: await withMessage(context, container, actual, state) };

  const { oomKills = 0 } = state;
  const hasLostProcess = oomKills > (run.oomKills ?? 0);
  if (hasLostProcess)
    context.story.warn(
      'OOMKilling',
      `A process of container ${container.name} was killed for lack of memory`,
      container.name,
    );
  return isFirstSight || hasLostProcess ? { ...known, oomKills } : undefined;
}

async function withMessage(
  { setup }: PodContext,
  container: Container,
  actual: RuntimeContainer,
  end: Exited,
): Promise<Exited> {
  let last = setup.terminationMessage(actual);
  if (!last && end.exitCode !== 0 && container.terminationMessagePolicy === 'FallbackToLogsOnError') {
    last = await logTail(actual.logPath, LOG_TAIL);
  }
  return { ...end, message: [end.message, last].filter(Boolean).join(': ') || undefined };
}

function vanished({ startedAt }: Run): Exited {
  const message = 'The container could not be located, so its outcome is unknown.';
  return { is: 'exited', startedAt, finishedAt: Date.now(), exitCode: 137, reason: 'ContainerStatusUnknown', message };
}

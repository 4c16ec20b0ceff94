// Brings a pod's record up to date with what the runtime has.

import type { Container } from '../../kube/types.js';
import { CONTAINER_HASH, hashContainer } from '../../pod-api/container-hash.js';
import { isLive, type Run, type Termination } from '../../pod-api/record.js';
import type { Exited, RuntimeContainer } from '../../runtime/contract.js';
import { UNKNOWN_OUTCOME } from '../../runtime/contract.js';
import { logTail } from '../logs/read.js';
import type { RuntimeState } from './actions.js';
import { type PodContext, updateRun } from './context.js';
import { WRONG_FORMAT, WRONG_PROCESSOR } from './messages.js';
import { listContainers } from './progress.js';

/** kubelet's limits on a termination message that is taken from the log. */
const LOG_TAIL = { lines: 80, bytes: 2048 };
/** A container whose program the kernel refuses to execute ends within this time. */
const EXEC_FAILURE_MS = 1000;

/** `observed` must have been read after the newest run was recorded: a container that is not in it is taken for lost. */
export async function updateFromRuntime(context: PodContext, observed: RuntimeState): Promise<void> {
  const { checkpoint } = context;
  const { record } = checkpoint;
  const ips = record.pod.spec.hostNetwork ? [] : observed.sandboxes.find(({ ready }) => ready)?.ips;
  if (ips && String(ips) !== String(record.ips)) checkpoint.update({ ips });

  for (const { container, run: recorded } of listContainers(record)) {
    const run = adoptUnrecorded(context, container, recorded, observed) ?? recorded;
    const actual = observed.containers.find(({ id }) => id === run?.id);
    // A status does not say in which sandbox an init container ran, and without that it would run again.
    if (actual && run?.end && !run.sandboxId)
      updateRun(context, container.name, run.id, { sandboxId: actual.sandboxId });
    if (!isLive(run)) continue;
    const change = actual ? await computeRunUpdate(context, container, run, actual) : { end: describeLostRun(run) };
    if (change) updateRun(context, container.name, run.id, change);
  }
}

/** A container that has run, and that the record does not know, means that the checkpoint was lost. It still counts. */
function adoptUnrecorded(
  { checkpoint }: PodContext,
  container: Container,
  recorded: Run | undefined,
  { containers }: RuntimeState,
): Run | undefined {
  const newest = containers
    .filter(
      ({ name, attempt, state }) =>
        name === container.name && attempt > (recorded?.attempt ?? -1) && 'startedAt' in state && state.startedAt,
    )
    .sort((a, b) => b.attempt - a.attempt)[0];
  if (!newest) return undefined;
  const { id, sandboxId, attempt, imageName, imageRef, annotations } = newest;
  // Of a container that kubelet made, the runtime may know the image only by another of its names.
  const image = (annotations[CONTAINER_HASH] === hashContainer(container) && container.image) || imageName;
  const run = { id, sandboxId, attempt, imageRef, image, streak: 0 };
  checkpoint.update({ runs: { [container.name]: run } });
  return run;
}

async function computeRunUpdate(
  context: PodContext,
  container: Container,
  run: Run,
  actual: RuntimeContainer,
): Promise<Partial<Run> | undefined> {
  const { state, imageRef, sandboxId } = actual;
  if (state.is === 'created' || state.is === 'unknown') return undefined;
  const isFirstSight = run.startedAt === undefined || run.sandboxId !== sandboxId;
  if (isFirstSight)
    for (const sentence of actual.unenforced ?? []) context.events.warn('NotEnforced', sentence, container.name);
  // The runtime may show a start before the call that asked for it has returned.
  if (isFirstSight && state.startedAt) context.events.mark(`container ${container.name} started`);
  const known = { imageRef, sandboxId, startedAt: state.startedAt ?? run.startedAt };
  if (state.is === 'exited') return { ...known, end: await buildTermination(context, container, run, actual, state) };

  const { oomKills = 0 } = state;
  const hasLostProcess = oomKills > (run.oomKills ?? 0);
  if (hasLostProcess)
    context.events.warn(
      'OOMKilling',
      `A process of container ${container.name} was killed for lack of memory`,
      container.name,
    );
  return isFirstSight || hasLostProcess ? { ...known, oomKills } : undefined;
}

async function buildTermination(
  { setup }: PodContext,
  container: Container,
  { stopFor }: Run,
  actual: RuntimeContainer,
  end: Exited,
): Promise<Termination> {
  let last = setup.terminationMessage(actual);
  if (!last && end.exitCode !== 0 && container.terminationMessagePolicy === 'FallbackToLogsOnError') {
    last = await logTail(actual.logPath, LOG_TAIL);
  }
  // Under kubelet, no words of the runtime's come before those of a container that ran out of memory.
  if (end.reason === 'OOMKilled') return { ...end, message: last || undefined, cause: end.message };
  const message = [end.message, last].filter(Boolean).join(': ') || undefined;
  if (stopFor?.evidence) return { ...end, message, cause: stopFor.evidence, causeCode: stopFor.code };
  return end.exitCode !== 0 && (await hadWrongFormat(actual, end))
    ? { ...end, message, cause: WRONG_PROCESSOR, causeCode: 'wrong-processor' }
    : { ...end, message };
}

/** runc finds out only after it has reported a start, so it says so in the log and exits with 1 or 255. */
async function hadWrongFormat({ logPath }: RuntimeContainer, end: Exited): Promise<boolean> {
  const { reason, message = '', exitCode, finishedAt, startedAt = finishedAt } = end;
  if (reason === 'StartError') return end.causeCode !== 'no-shebang' && WRONG_FORMAT.test(message);
  if ((exitCode !== 1 && exitCode !== 255) || finishedAt - startedAt > EXEC_FAILURE_MS) return false;
  const output = await logTail(logPath, { lines: 2, bytes: LOG_TAIL.bytes }).catch(() => '');
  return /^(exec |standard_init_linux).*exec format error"?\n?$/.test(output);
}

function describeLostRun({ startedAt }: Run): Exited {
  const message = 'The container could not be located, so its outcome is unknown.';
  return { is: 'exited', startedAt, finishedAt: Date.now(), ...UNKNOWN_OUTCOME, message };
}

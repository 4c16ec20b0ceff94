// The two operations of an in-place resize. Both can be repeated after any failure.
import { totalmem } from 'node:os';
import { errorMessage } from '../../errors/errors.js';
import type { Pod } from '../../kube/types.js';
import { WaitingError } from '../../pod-api/plugin.js';
import { isLive } from '../../pod-api/record.js';
import { getAmount } from '../../pod-api/resources.js';
import { containerResources, sandboxResources } from '../config/limits.js';
import { type PodContext, updateRun, type WorkerDeps } from './context.js';
import { listContainers, type PodContainer } from './progress.js';
import {
  findExcess,
  findForbiddenChange,
  increasesRequests,
  listOutdated,
  requiresRestart,
  withHighestLimits,
  withSizes,
} from './resize.js';

/** Makes the desired sizes the pod's own, if there is room. It never awaits, so no other pod can get the same room. */
export function allocate({ deps, checkpoint }: PodContext): void {
  const { record } = checkpoint;
  if (!record.resize?.desired) return;
  const pod = withSizes(record.pod, record.resize.desired);
  checkResize(deps, record.pod, pod);
  // A run that was adopted has no record of its size, which is the one about to be replaced.
  const runs = listContainers(record).flatMap(({ container, run }) =>
    isLive(run) && !run.resources ? [[container.name, { ...run, resources: container.resources ?? {} }] as const] : [],
  );
  checkpoint.update({
    pod,
    runs: Object.fromEntries(runs),
    resize: { allocatedGeneration: pod.metadata.generation ?? 0 },
  });
}

/** Gives the running containers and their sandbox the allocated sizes, or has containers restarted to get them. */
export async function actuate(context: PodContext, sandboxId: string): Promise<void> {
  const { deps, checkpoint, events } = context;
  const { record } = checkpoint;
  const { pod } = record;
  const outdated = listOutdated(record).filter(({ run }) => !run?.stopFor);
  await checkMemoryUse(
    deps,
    pod,
    outdated.filter((member) => !requiresRestart(pod, member)),
  );
  if (outdated.length > 0)
    await deps.runtime.updateSandboxResources(sandboxId, sandboxResources(withHighestLimits(record)));
  for (const member of outdated) await resizeContainer(context, pod, member);

  const isSettled = (): boolean =>
    checkpoint.record.pod.spec === pod.spec && listOutdated(checkpoint.record).length === 0;
  if (!isSettled()) return;
  await deps.runtime.updateSandboxResources(sandboxId, sandboxResources(pod));
  if (!isSettled()) return;
  checkpoint.update({ resize: { desired: checkpoint.record.resize?.desired } });
  const sizes = pod.spec.containers.map(({ name, resources = {} }) => ({ name, resources }));
  events.normal('ResizeCompleted', `Pod resize completed: ${JSON.stringify({ containers: sizes })}`);
}

function checkResize(deps: WorkerDeps, pod: Pod, resized: Pod): void {
  const infeasible = (why: string): Error =>
    new WaitingError('Infeasible', 'ResizeInfeasible', why, { isRetried: false });
  const forbidden = findForbiddenChange(pod, resized);
  if (forbidden) throw infeasible(forbidden);
  try {
    if (increasesRequests(pod, resized)) deps.checkFit(resized);
  } catch (error) {
    const excess = findExcess(resized, deps.node().allocatable);
    throw excess ? infeasible(excess) : new WaitingError('Deferred', 'ResizeDeferred', errorMessage(error));
  }
}

/** A limit below what is in use would have the container killed. */
async function checkMemoryUse({ runtime }: WorkerDeps, pod: Pod, members: PodContainer[]): Promise<void> {
  const shrinking = members.flatMap(({ container, run }) => {
    const [limit, before] = [getAmount(container, 'limits', 'memory'), getAmount(run ?? {}, 'limits', 'memory')];
    return limit > 0 && (before === 0 || limit < before) ? [{ name: container.name, id: run?.id, limit }] : [];
  });
  if (shrinking.length === 0) return;
  const stats = await runtime.stats(pod.metadata.uid);
  for (const { name, id, limit } of shrinking) {
    // The message leaves the usage out, since each new message is an event and a write of the status.
    if ((stats.find((each) => each.id === id)?.memory.workingSetBytes ?? 0) >= limit) {
      throw new Error(`cannot decrease memory limits: container "${name}" uses more than its new limit (${limit})`);
    }
  }
}

async function resizeContainer(context: PodContext, pod: Pod, member: PodContainer): Promise<void> {
  const { container, run } = member;
  if (!run) return;
  if (requiresRestart(pod, member)) {
    const stopFor = { cause: 'spec', message: `Container ${container.name} resize requires restart` } as const;
    // This restart is no failure, so it waits for no back-off.
    return updateRun(context, container.name, run.id, { stopFor, streak: 0 });
  }
  const { oomScoreAdj: _, ...resources } = containerResources(pod, container, totalmem());
  await context.deps.runtime.updateResources(run.id, resources);
  updateRun(context, container.name, run.id, { resources: container.resources ?? {} });
}

// Starting a container: the one place where "at most once" is decided.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { errorMessage, hasCode } from '../../errors/errors.js';
import { listIfPresent } from '../../host/files.js';
import type { Container } from '../../kube/types.js';
import { ConfigError, PodRefusal } from '../../pod-api/plugin.js';
import { getRun, isLive, type Run } from '../../pod-api/record.js';
import { isVerbatim } from '../../runtime/verbatim-log.js';
import { runHook } from '../probes/hooks.js';
import type { Target } from '../probes/target.js';
import type { Action } from './actions.js';
import { type PodContext, updateRun, WaitingError } from './context.js';
import type { PodImages } from './images.js';
import { truncateOutput } from './messages.js';
import { getPodIps } from './status.js';

type Start = Extract<Action, { do: 'start' }>;

/** Of a container that restarts, the logs of this many runs stay. */
const KEPT_LOGS = 5;

/**
 * Creates the container, records the run durably, and only then starts it. Whenever the agent or the machine dies,
 * either there is no record and nothing has run, or the record names the one container that may have.
 */
export async function startContainer(
  context: PodContext,
  images: PodImages,
  start: Start,
  signal: AbortSignal,
): Promise<void> {
  const { member, sandbox, attempt, streak, created } = start;
  const { container, run: last } = member;
  const id = created?.id ?? (await createContainer(context, images, start, signal));
  signal.throwIfAborted();

  const run: Run = {
    id,
    sandboxId: sandbox.id,
    attempt,
    streak,
    image: container.image ?? '',
    imageRef: '',
    awaitsHook: container.lifecycle?.postStart && true,
    previous: last?.end && { id: last.id, end: last.end },
  };
  context.checkpoint.update({ runs: { [container.name]: run } });
  context.invalidateRuntimeState();
  await releaseContainer(context, container, run);
}

/** Starts a recorded run. The runtime refuses a second start, so this may be repeated after any crash. */
export async function releaseContainer(context: PodContext, { name }: Container, run: Run): Promise<void> {
  const { deps, checkpoint, events } = context;
  await checkpoint.sync();
  try {
    await deps.runtime.startContainer(run.id);
  } catch (error) {
    if (!hasCode(error, 'StartFailed')) throw error;
    events.warn('Failed', `Error: ${errorMessage(error)}`, name);
    return;
  }
  events.normal('Started', `Started container ${name}`, name);
  events.mark(`container ${name} started`);
}

export async function runPostStart(
  context: PodContext,
  container: Container,
  { id }: Run,
  signal: AbortSignal,
): Promise<void> {
  const { name, lifecycle } = container;
  try {
    if (lifecycle?.postStart) await runHook(lifecycle.postStart, createProbeTarget(context, container, id), signal);
    updateRun(context, name, id, { awaitsHook: false });
  } catch (error) {
    // A runtime that is away says nothing about the hook.
    if (signal.aborted || hasCode(error, 'Unavailable')) throw error;
    const failure = `PostStartHook failed: ${errorMessage(error)}`;
    context.events.warn('FailedPostStartHook', failure, name);
    updateRun(context, name, id, {
      stopFor: { cause: 'hook', message: 'FailedPostStartHook', evidence: truncateOutput(failure) },
    });
  }
}

export function createProbeTarget({ deps, checkpoint }: PodContext, container: Container, containerId: string): Target {
  const [host = ''] = getPodIps(checkpoint.record, deps.node().ip);
  const { pod, ips } = checkpoint.record;
  const ports = ips.length === 0 ? deps.nodePorts.for(pod, host) : undefined;
  return { container, containerId, host, ports, runtime: deps.runtime };
}

async function createContainer(
  context: PodContext,
  images: PodImages,
  { member, sandbox, attempt }: Start,
  signal: AbortSignal,
): Promise<string> {
  const { deps, checkpoint, setup, events } = context;
  const { container, role } = member;
  const { name } = container;
  const image = await images.ensure(container, signal);
  events.mark(`image of ${name} present`);

  const { record } = checkpoint;
  const launch = {
    attempt,
    image,
    podIPs: getPodIps(record, deps.node().ip),
    ownNetwork: record.ips.length > 0,
    targetId: findTargetContainerId(context, container),
  };
  try {
    const config = await setup.containerConfig(record.pod, container, launch);
    const sandboxConfig = await setup.sandboxConfig(record.pod, sandbox.attempt);
    signal.throwIfAborted();
    const id = await deps.runtime.createContainer(sandbox.id, config, sandboxConfig);
    events.normal('Created', `Created container: ${name}`, name);
    events.mark(`container ${name} created`);
    if (attempt >= KEPT_LOGS) removeLog(join(sandboxConfig.logDirectory, name), attempt - KEPT_LOGS);
    return id;
  } catch (error) {
    // Controllers fail a task at once for these two reasons, so a fault that may pass is given neither.
    // A container that may not be added must not take down the pod that it was meant to debug.
    if (error instanceof ConfigError || (error instanceof PodRefusal && role === 'ephemeral'))
      throw new WaitingError('CreateContainerConfigError', 'Failed', error.message);
    if (hasCode(error, 'Invalid', 'Failed'))
      throw new WaitingError('CreateContainerError', 'Failed', errorMessage(error));
    throw error;
  }
}

function findTargetContainerId({ checkpoint }: PodContext, { targetContainerName }: Container): string | undefined {
  if (!targetContainerName) return undefined;
  const target = getRun(checkpoint.record, targetContainerName);
  if (isLive(target)) return target.id;
  throw new WaitingError(
    'CreateContainerConfigError',
    'Failed',
    `unable to find target container ${targetContainerName}: it is not running`,
  );
}

function removeLog(folder: string, attempt: number): void {
  if (isVerbatim(folder)) return;
  for (const file of listIfPresent(folder))
    if (file.startsWith(`${attempt}.log`)) rmSync(join(folder, file), { force: true });
}

// Starting a container: the one place where "at most once" is decided.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { hasCode, messageOf } from '../../errors/errors.js';
import { listIfPresent } from '../../host/files.js';
import type { Container } from '../../kube/types.js';
import { ConfigError, PodRefusal } from '../../pod-api/plugin.js';
import { isLive, type Run, runOf } from '../../pod-api/record.js';
import { isVerbatim } from '../../runtime/verbatim-log.js';
import { runHook } from '../probes/hooks.js';
import type { Target } from '../probes/target.js';
import type { Action } from './actions.js';
import { amendRun, type PodContext, Setback } from './context.js';
import type { PodImages } from './images.js';
import { excerptOf } from './messages.js';
import { podIpsOf } from './status.js';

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
  context.distrustReading();
  await releaseContainer(context, container, run);
}

/** Starts a recorded run. The runtime refuses a second start, so this may be repeated after any crash. */
export async function releaseContainer(context: PodContext, { name }: Container, run: Run): Promise<void> {
  const { around, checkpoint, story } = context;
  await checkpoint.sync();
  try {
    await around.runtime.startContainer(run.id);
  } catch (error) {
    if (!hasCode(error, 'StartFailed')) throw error;
    story.warn('Failed', `Error: ${messageOf(error)}`, name);
    return;
  }
  story.tell('Started', `Started container ${name}`, name);
  story.reach(`container ${name} started`);
}

export async function runPostStart(
  context: PodContext,
  container: Container,
  { id }: Run,
  signal: AbortSignal,
): Promise<void> {
  const { name, lifecycle } = container;
  try {
    if (lifecycle?.postStart) await runHook(lifecycle.postStart, targetOf(context, container, id), signal);
    amendRun(context, name, id, { awaitsHook: false });
  } catch (error) {
    // A runtime that is away says nothing about the hook.
    if (signal.aborted || hasCode(error, 'Unavailable')) throw error;
    const failure = `PostStartHook failed: ${messageOf(error)}`;
    context.story.warn('FailedPostStartHook', failure, name);
    amendRun(context, name, id, {
      stopFor: { cause: 'hook', message: 'FailedPostStartHook', evidence: excerptOf(failure) },
    });
  }
}

export function targetOf({ around, checkpoint }: PodContext, container: Container, containerId: string): Target {
  const [host = ''] = podIpsOf(checkpoint.record, around.node().ip);
  const { pod, ips } = checkpoint.record;
  const ports = ips.length === 0 ? around.nodePorts.for(pod, host) : undefined;
  return { container, containerId, host, ports, runtime: around.runtime };
}

async function createContainer(
  context: PodContext,
  images: PodImages,
  { member, sandbox, attempt }: Start,
  signal: AbortSignal,
): Promise<string> {
  const { around, checkpoint, setup, story } = context;
  const { container, role } = member;
  const { name } = container;
  const image = await images.ensure(container, signal);
  story.reach(`image of ${name} present`);

  const { record } = checkpoint;
  const launch = {
    attempt,
    image,
    podIPs: podIpsOf(record, around.node().ip),
    ownNetwork: record.ips.length > 0,
    targetId: targetIdOf(context, container),
  };
  try {
    const config = await setup.containerConfig(record.pod, container, launch);
    const sandboxConfig = await setup.sandboxConfig(record.pod, sandbox.attempt);
    signal.throwIfAborted();
    const id = await around.runtime.createContainer(sandbox.id, config, sandboxConfig);
    story.tell('Created', `Created container: ${name}`, name);
    story.reach(`container ${name} created`);
    if (attempt >= KEPT_LOGS) removeLog(join(sandboxConfig.logDirectory, name), attempt - KEPT_LOGS);
    return id;
  } catch (error) {
    // Controllers fail a task at once for these two reasons, so a fault that may pass is given neither.
    // A container that may not be added must not take down the pod that it was meant to debug.
    if (error instanceof ConfigError || (error instanceof PodRefusal && role === 'ephemeral'))
      throw new Setback('CreateContainerConfigError', 'Failed', error.message);
    if (hasCode(error, 'Invalid', 'Failed')) throw new Setback('CreateContainerError', 'Failed', messageOf(error));
    throw error;
  }
}

function targetIdOf({ checkpoint }: PodContext, { targetContainerName }: Container): string | undefined {
  if (!targetContainerName) return undefined;
  const target = runOf(checkpoint.record, targetContainerName);
  if (isLive(target)) return target.id;
  throw new Setback(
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

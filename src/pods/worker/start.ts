// Starting a container: the one place where "at most once" is decided.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { errorMessage, hasCode } from '../../errors/errors.js';
import { listIfPresent } from '../../host/files.js';
import type { Image } from '../../images/contract.js';
import type { Container } from '../../kube/types.js';
import type { StartRequest } from '../../pod-api/hooks.js';
import { PodRefusal, WaitingError } from '../../pod-api/plugin.js';
import { getRun, isLive, type Run } from '../../pod-api/record.js';
import type { Sandbox } from '../../runtime/contract.js';
import { isVerbatim } from '../../runtime/verbatim-log.js';
import { runHook } from '../probes/hooks.js';
import { dialThrough, type Target } from '../probes/target.js';
import type { Action } from './actions.js';
import { type PodContext, updateRun } from './context.js';
import { truncateOutput } from './messages.js';
import type { Role } from './progress.js';
import { getPodIps } from './status.js';

type Start = Extract<Action, { do: 'start' }>;

export interface GateQuestion extends Pick<StartRequest, 'stage' | 'container' | 'pluginMounts'> {
  /** Of the image that `container` is made from. */
  imageId?: string;
}

/** What a start must get past. Each throws if it may not go on. */
export interface StartChecks {
  signal: AbortSignal;
  ensureImage: (container: Container) => Promise<Image>;
  passGate: (question: GateQuestion) => Promise<void>;
}

/** Of a container that restarts, the logs of this many runs stay. */
const KEPT_LOGS = 5;

/**
 * Creates the container, records the run durably, and only then starts it. Whenever the agent or the machine dies,
 * either there is no record and nothing has run, or the record names the one container that may have.
 */
export async function startContainer(context: PodContext, checks: StartChecks, start: Start): Promise<void> {
  const { member, sandbox, attempt, streak, created } = start;
  const { container, run: last } = member;
  if (last?.end) await context.hooks.beforeRestart(container.name, last);
  const id = await translateErrors(member.role, async () => {
    if (created) {
      if (!(await mayStartIn(context, checks, sandbox, container, created.imageId))) return undefined;
      await context.hooks.prepareSandbox(sandbox);
      return created.id;
    }
    const image = await checks.ensureImage(container);
    context.events.mark(`image of ${container.name} present`);
    if (!(await mayStartIn(context, checks, sandbox, container, image.id))) return undefined;
    // Nothing runs before the start, so the sandbox can be got ready meanwhile.
    const preparing = context.hooks.prepareSandbox(sandbox);
    const [newId] = await settleAll(createContainer(context, checks, start, image), preparing);
    return newId;
  });
  if (!id) return;
  checks.signal.throwIfAborted();
  const run: Run = {
    id,
    sandboxId: sandbox.id,
    attempt,
    streak,
    image: container.image ?? '',
    imageRef: '',
    createdAt: Date.now(),
    resources: container.resources ?? {},
    awaitsHook: container.lifecycle?.postStart && true,
    previous: last?.end && { id: last.id, end: last.end },
  };
  context.checkpoint.update({ runs: { [container.name]: run } });
  context.invalidateRuntimeState();
  await releaseContainer(context, container, run);
}

/** Starts a run that was recorded before a crash, or by a call whose answer was lost. */
export async function resumeContainer(
  context: PodContext,
  checks: StartChecks,
  { container, run, sandbox, created }: Extract<Action, { do: 'resume' }>,
): Promise<void> {
  if (await mayStartIn(context, checks, sandbox, container, created.imageId))
    await releaseContainer(context, container, run);
}

/** Asks the gate, and throws unless it allows the container. False if the sandbox must be replaced first. */
async function mayStartIn(
  { hooks, retireSandbox }: PodContext,
  { passGate }: StartChecks,
  sandbox: Sandbox,
  container: Container,
  imageId: string,
): Promise<boolean> {
  await passGate({ stage: 'container', container, imageId });
  if (!hooks.isSandboxOutdated(sandbox)) return true;
  retireSandbox(sandbox.id);
  return false;
}

/** The runtime refuses a second start, so this may be repeated after any crash. */
async function releaseContainer(context: PodContext, { name }: Container, run: Run): Promise<void> {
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
      stopFor: {
        cause: 'hook',
        code: 'post-start-hook',
        message: 'FailedPostStartHook',
        evidence: truncateOutput(failure),
      },
    });
  }
}

export function createProbeTarget(context: PodContext, container: Container, containerId: string): Target {
  const { deps, checkpoint, hooks } = context;
  const [host = ''] = getPodIps(checkpoint.record, deps.node());
  const { pod, ips } = checkpoint.record;
  const dialer = hooks.getDialer();
  const onNode = ips.length === 0 ? deps.nodePorts.for(pod, host) : undefined;
  return { container, containerId, host, ports: dialer ? dialThrough(dialer, host) : onNode, runtime: deps.runtime };
}

async function createContainer(
  context: PodContext,
  { ensureImage, passGate, signal }: StartChecks,
  { member: { container }, sandbox, attempt }: Start,
  image: Image,
): Promise<string> {
  const { deps, checkpoint, setup, events } = context;
  const { name } = container;
  const { record } = checkpoint;
  const launch = {
    attempt,
    image,
    podIPs: getPodIps(record, deps.node()),
    ownNetwork: record.ips.length > 0,
    targetId: findTargetContainerId(context, container),
    copyImage: async (source: Pick<Container, 'image' | 'imagePullPolicy'>, target: string): Promise<void> =>
      deps.runtime.images.copyImage((await ensureImage({ name, ...source })).id, target),
  };
  const sandboxConfig = await setup.sandboxConfig(record.pod, sandbox.attempt);
  const { pluginMounts, ...config } = await setup.containerConfig(record.pod, container, launch);
  await passGate({ stage: 'final', container, imageId: image.id, pluginMounts });
  signal.throwIfAborted();
  const id = await deps.runtime.createContainer(sandbox.id, config, sandboxConfig);
  events.normal('Created', `Created container: ${name}`, name);
  events.mark(`container ${name} created`);
  if (attempt >= KEPT_LOGS) removeLog(join(sandboxConfig.logDirectory, name), attempt - KEPT_LOGS);
  return id;
}

/** Like `Promise.all`, but leaves no work behind that could overlap a retry or the clean-up. */
async function settleAll<T extends Promise<unknown>[]>(...work: T): Promise<{ [K in keyof T]: Awaited<T[K]> }> {
  await Promise.allSettled(work);
  return Promise.all(work);
}

/** Gives a failure kubelet's waiting reason. Controllers fail a task for these, so a fault that may pass gets none. */
async function translateErrors<T>(role: Role, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    // A container that may not be added must not take down the pod that it was meant to debug.
    if (error instanceof PodRefusal && role === 'ephemeral')
      throw new WaitingError('CreateContainerConfigError', 'Failed', error.message, { cause: error });
    if (hasCode(error, 'Invalid', 'Failed'))
      throw new WaitingError('CreateContainerError', 'Failed', errorMessage(error), { cause: error });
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

import { decide, isReplacedOnFailure, requireAllowed } from '../../admission/gate.js';
import { errorMessage, hasCode } from '../../errors/errors.js';
import type { Container } from '../../kube/types.js';
import { ConfigError, PodRefusal, WaitingError } from '../../pod-api/plugin.js';
import { isLive, type PodFailure, type PodRecord, startOperationKey } from '../../pod-api/record.js';
import type { PodObjects } from '../../pod-api/source.js';
import type { Action, PodState } from './actions.js';
import { type PodContext, updateRun } from './context.js';
import { PodImages } from './images.js';
import type { Operation } from './operations.js';
import { computeTerminalPhase, hasReportedFinalPhase } from './progress.js';
import { ACTUATE, ALLOCATE } from './resize.js';
import { actuate, allocate } from './resizer.js';
import { type GateQuestion, resumeContainer, runPostStart, type StartChecks, startContainer } from './start.js';
import { getPodIps } from './status.js';
import { ContainerStop } from './stop.js';

/** Turns each of the planned actions into the operation that carries it out. */
export class ActionExecutor {
  volumes: PodState['volumes'];
  isFinalized: boolean;
  readonly #context: PodContext;
  readonly #objects: PodObjects;
  readonly #images: PodImages;
  readonly #stops = new Map<string, ContainerStop>();
  #inputsChanged = false;

  constructor(context: PodContext, objects: PodObjects) {
    this.#context = context;
    this.#objects = objects;
    this.volumes = context.checkpoint.record.pod.spec.volumes?.length ? 'unmade' : {};
    this.isFinalized = !context.hooks.beforeFinalStatus || hasReportedFinalPhase(context.checkpoint.record);
    this.#images = new PodImages(context);
  }

  /** The pod, or an object that it refers to, has changed. */
  inputsChanged(): void {
    this.#inputsChanged = true;
    if (typeof this.volumes === 'object') this.volumes = { dueAt: 0 };
    this.#images.resetBackoff();
  }

  /** Fails the pod for good, unless it has been already. */
  fail(verdict: PodFailure): void {
    const { checkpoint, events } = this.#context;
    if (checkpoint.record.verdict) return;
    checkpoint.update({ verdict });
    events.warn(verdict.reason, verdict.message);
  }

  toOperation(action: Action): Operation {
    const context = this.#context;
    const { runtime } = context.deps;
    switch (action.do) {
      case 'admit':
        return {
          name: 'admit',
          failureEvent: 'FailedAdmission',
          isOptional: true,
          perform: (signal) => this.#handleRefusal(() => this.#admit(signal)),
        };
      case 'fail':
        return { name: 'fail', failureEvent: 'Failed', perform: () => this.fail(action.verdict) };
      case 'syncVolumes':
        return {
          name: 'volumes',
          failureEvent: 'FailedMount',
          isOptional: this.volumes === 'unmade',
          perform: (signal) => this.#handleRefusal(() => this.#syncVolumes(signal)),
        };
      case 'allocate':
        return {
          name: ALLOCATE,
          failureEvent: 'ResizeError',
          perform: () => {
            allocate(context);
            // Volumes can show a container's requests and limits.
            this.inputsChanged();
          },
        };
      case 'actuate':
        return { name: ACTUATE, failureEvent: 'ResizeError', perform: () => actuate(context, action.sandboxId) };
      case 'runSandbox':
        return {
          name: 'sandbox',
          failureEvent: 'FailedCreatePodSandBox',
          isOptional: true,
          perform: (signal) => this.#handleRefusal(() => this.#runSandbox(action.attempt, signal)),
        };
      case 'removeSandbox':
        return this.#removal('remove sandbox', () => runtime.removeSandbox(action.id));
      case 'discard':
        return this.#removal(`remove ${action.container.id}`, () => runtime.removeContainer(action.container.id));
      case 'removeVolumes':
        return {
          name: 'volumes',
          failureEvent: 'FailedUnmount',
          isRemoval: true,
          perform: () => this.#removeVolumes(),
        };
      case 'finalize':
        return { name: 'finalize', failureEvent: 'FailedFinalize', isRemoval: true, perform: () => this.#finalize() };
      case 'start':
        return starting(action.member.container.name, (signal) =>
          this.#handleRefusal(() => startContainer(context, this.#createChecks(signal), action)),
        );
      case 'resume':
        return starting(action.container.name, (signal) =>
          this.#handleRefusal(() => resumeContainer(context, this.#createChecks(signal), action)),
        );
      case 'postStart': {
        const { container, run } = action;
        const perform: Operation['perform'] = (signal) => runPostStart(context, container, run, signal);
        return {
          name: `hook ${run.id}`,
          failureEvent: 'FailedPostStartHook',
          container: container.name,
          isOptional: true,
          perform,
        };
      }
      case 'markForKill': {
        const { container, run, stopFor } = action;
        return {
          name: `mark for kill ${run.id}`,
          failureEvent: 'Failed',
          perform: () => updateRun(context, container.name, run.id, { stopFor }),
        };
      }
      case 'stop':
        return this.#stopping(action);
    }
  }

  async #admit(signal: AbortSignal): Promise<void> {
    const { deps, checkpoint, events } = this.#context;
    await this.#passGate({ stage: 'admission' }, signal);
    signal.throwIfAborted();
    // A pod that the runtime already runs, as kubelet's do, has its room: pressure or a late device plugin must not end it.
    // With no await between these two, no other pod can be given the same room.
    if (!isRunning(checkpoint.record)) deps.checkFit(checkpoint.record.pod);
    checkpoint.update({ admitted: true });
    events.mark('admitted');
  }

  #createChecks(signal: AbortSignal): StartChecks {
    return {
      signal,
      ensureImage: (container) => this.#images.ensure(container, signal),
      passGate: (question) => this.#passGate(question, signal),
    };
  }

  /** Throws unless the gate allows the next step. */
  async #passGate({ imageId, ...question }: GateQuestion, signal: AbortSignal): Promise<void> {
    const { deps, checkpoint, setup, events, hooks } = this.#context;
    const { pod } = checkpoint.record;
    const resolveImage = async (container: Container): Promise<string> =>
      (container.name === question.container?.name && imageId) || (await this.#images.prefetch(container, signal)).id;
    const gate = { policy: deps.policy, plugins: deps.plugins, hooks, node: deps.node(), record: events.record };
    const decision = requireAllowed(await decide({ ...question, pod, objects: setup.objects, resolveImage }, gate));
    if (decision.inputsChanged && typeof this.volumes === 'object') await this.#updateVolumes();
  }

  async #finalize(): Promise<void> {
    const { checkpoint, hooks } = this.#context;
    const { record } = checkpoint;
    try {
      await hooks.beforeFinalStatus?.({ phase: computeTerminalPhase(record), runs: record.runs });
      this.isFinalized = true;
    } catch (error) {
      if (!(error instanceof PodRefusal) || record.verdict) throw error;
      this.fail({ reason: error.reason, message: error.message });
    }
  }

  async #handleRefusal(work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      if (error instanceof ConfigError)
        throw new WaitingError('CreateContainerConfigError', 'Failed', error.message, { cause: error });
      if (!(error instanceof PodRefusal)) throw error;
      const { record } = this.#context.checkpoint;
      // What kubelet could start and this node cannot is left running, so that kubelet can have it back.
      const isInherited = !record.admitted && isRunning(record) && error.reason.startsWith('Unsupported');
      if (isInherited || isReplacedOnFailure(record.pod))
        throw new WaitingError(error.reason, error.reason, error.message);
      this.fail({ reason: error.reason, message: `Pod was rejected: ${error.message}` });
    }
  }

  async #syncVolumes(signal: AbortSignal): Promise<void> {
    // The volumes of containers that already run are taken up as they are.
    const isAdopting = Object.values(this.#context.checkpoint.record.runs).some(isLive);
    if (this.volumes === 'unmade' && !isAdopting) await this.#passGate({ stage: 'sandbox' }, signal);
    await this.#updateVolumes();
  }

  async #updateVolumes(): Promise<void> {
    const { deps, checkpoint, setup, events } = this.#context;
    const { record } = checkpoint;
    this.#inputsChanged = false;
    const dueAt = await setup.syncVolumes(record.pod, getPodIps(record, deps.node()));
    this.volumes = { dueAt: this.#inputsChanged ? 0 : dueAt };
    events.mark('volumes ready');
  }

  async #removeVolumes(): Promise<void> {
    await this.#context.setup.remove();
    this.#objects.close();
    this.volumes = 'removed';
  }

  async #runSandbox(attempt: number, signal: AbortSignal): Promise<void> {
    const { deps, checkpoint, setup, events } = this.#context;
    await this.#passGate({ stage: 'sandbox' }, signal);
    const config = await setup.sandboxConfig(checkpoint.record.pod, attempt);
    const { ips } = await deps.runtime.runSandbox(config).catch((error: unknown) => {
      // What the runtime can never give this pod will not come by waiting.
      throw hasCode(error, 'Invalid') ? new PodRefusal('UnsupportedField', errorMessage(error)) : error;
    });
    // Volumes can show the pod's addresses.
    if (ips.length > 0) this.inputsChanged();
    events.mark('sandbox ready');
  }

  /** Once the runtime has forgotten a container, the checkpoint alone knows how it ended. */
  #removal(name: string, remove: () => Promise<void>): Operation {
    const perform = async (): Promise<void> => {
      const { checkpoint } = this.#context;
      // On a full disk the removal is what makes room, so it goes ahead.
      if (checkpoint.record.admitted) await checkpoint.sync().catch(() => {});
      await remove();
    };
    return { name, failureEvent: 'FailedKillPod', isRemoval: true, perform };
  }

  #stopping({ container, run, deadline, mayBeSignalled }: Extract<Action, { do: 'stop' }>): Operation {
    const known = this.#stops.get(container.name);
    const stop = known?.runId === run.id ? known : new ContainerStop(this.#context, container, run);
    this.#stops.set(container.name, stop);
    stop.update(deadline, mayBeSignalled);
    return {
      name: `stop ${run.id}`,
      failureEvent: 'FailedKillPod',
      container: container.name,
      isOptional: true,
      perform: (signal) => stop.perform(signal),
    };
  }
}

/** Whether the runtime, and not only a status, has shown one of the pod's containers to be live. */
function isRunning({ runs }: PodRecord): boolean {
  return Object.values(runs).some((run) => isLive(run) && run.sandboxId !== '');
}

function starting(container: string, perform: Operation['perform']): Operation {
  return { name: startOperationKey(container), failureEvent: 'Failed', container, isStart: true, perform };
}

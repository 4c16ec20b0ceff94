import type { Pod, PodStatus } from '../../kube/types.js';
import { PodEventRecorder } from '../../pod-api/event-recorder.js';
import { attachHooks, type PodHandle } from '../../pod-api/hooks.js';
import { isLive, type PodFailure, type PodRecord, startOperationKey } from '../../pod-api/record.js';
import type { PodView } from '../../pod-api/runner.js';
import type { PodObjects, PodSource } from '../../pod-api/source.js';
import type { Sandbox } from '../../runtime/contract.js';
import { SyncLoop } from '../../time/sync-loop.js';
import { earliest } from '../../time/timers.js';
import { computePodActions, getGraceMs, holdsScarceResources, type RuntimeState } from './actions.js';
import { applyMutableFields, hasRelevantChange } from './changes.js';
import type { Checkpoint } from './checkpoint.js';
import type { PodContext, WorkerDeps } from './context.js';
import { ActionExecutor } from './executor.js';
import { type Operation, Operations } from './operations.js';
import { ProbeManager } from './probe-manager.js';
import { hasReportedFinalPhase, isTerminating } from './progress.js';
import { takeDesiredSizes } from './resize.js';
import { updateFromRuntime } from './runtime-state.js';
import { generatePodStatus } from './status.js';
import { StatusManager } from './status-manager.js';

const OBSERVING = { name: 'observe', failureEvent: 'FailedSync' };
/** The status between a pod's last exit and its final phase is held back this long, since it would only cost a write. */
const QUIET_FINALIZING_MS = 2000;

/**
 * Owns one pod, by UID. Whatever happens only wakes it; it then reads the runtime afresh, plans, starts the operations
 * that the plan lists, publishes the status, and sleeps until the next event or the time that the plan named.
 */
export class PodWorker {
  /** Whether it only watches the pod until that ends or is stopped, since the pod's source is not connected. */
  readonly isOrphaned: boolean;
  readonly #context: PodContext;
  readonly #source: PodSource;
  readonly #objects: PodObjects;
  readonly #executor: ActionExecutor;
  readonly #operations: Operations;
  readonly #probes: ProbeManager;
  readonly #statusManager: StatusManager;
  readonly #loop = new SyncLoop(() => this.#sync());
  readonly #retiredSandboxes = new Set<string>();
  readonly #whenGone: (() => void)[] = [];
  readonly #whenClosed: (() => void)[] = [];
  #observed: RuntimeState | undefined;
  #stopBy: number | undefined;
  #quietUntil: number | undefined;
  /** Nothing of the pod is left on the node but its checkpoint and logs. */
  #isGone = false;
  #isDropped = false;

  constructor(deps: WorkerDeps, source: PodSource, checkpoint: Checkpoint, isOrphaned = false) {
    this.isOrphaned = isOrphaned;
    const { pod } = checkpoint.record;
    const hooks = attachHooks(deps.hooks, this.#createHandle(checkpoint));
    const events = new PodEventRecorder((event) => source.record(this.record.pod, hooks.filterEvent(event)));
    this.#source = source;
    this.#objects = source.openObjects(pod, () => this.#inputsChanged());
    this.#context = {
      deps,
      checkpoint,
      events,
      hooks,
      setup: deps.setups.for(pod, this.#objects, events.record, hooks),
      wake: () => this.wake(),
      invalidateRuntimeState: () => {
        if (this.#loop.isRunning) this.wake();
      },
      retireSandbox: (id) => this.#retiredSandboxes.add(id),
    };
    this.#executor = new ActionExecutor(this.#context, this.#objects);
    this.#operations = new Operations(events, () => this.wake());
    this.#probes = new ProbeManager(this.#context);
    this.#statusManager = new StatusManager(this.#context, source, this.#status(Date.now()));
    events.mark('seen');
    this.#takeDeletion(pod);
    this.wake();
  }

  get checkpoint(): Checkpoint {
    return this.#context.checkpoint;
  }

  get status(): PodStatus {
    return this.#statusManager.status;
  }

  get record(): PodRecord {
    return this.#context.checkpoint.record;
  }

  get view(): PodView {
    const { history, timeline } = this.#context.events;
    const { pod, source, runs } = this.record;
    return {
      pod,
      source,
      runs,
      history,
      timeline,
      status: this.#statusManager.status,
      dropped: this.#isDropped,
      orphaned: this.isOrphaned,
      hasIsolatedNetwork: this.#context.hooks.getDialer() !== undefined,
    };
  }

  get sandboxId(): string | undefined {
    return this.#observed?.sandboxes.find(({ ready }) => ready)?.id;
  }

  get hasEverReported(): boolean {
    return this.#statusManager.hasEverReported;
  }

  /** Whether it has been told to stop, and so will give back its room. */
  get isLeaving(): boolean {
    return this.#stopBy !== undefined || this.record.verdict !== undefined;
  }

  update(newer: Pod): void {
    const { checkpoint } = this.#context;
    const before = checkpoint.record.pod;
    const pod = applyMutableFields(before, newer);
    const hasChanged = hasRelevantChange(pod, before);
    if (hasChanged) checkpoint.update({ pod });
    else checkpoint.refresh(pod);
    const resize = takeDesiredSizes(checkpoint.record, newer);
    if (resize) checkpoint.update(resize);
    this.#takeDeletion(pod);
    // Most updates are echoes of this worker's own status, and call for nothing.
    if (hasChanged || resize) this.#inputsChanged();
    else if (pod.status?.phase !== this.#statusManager.status.phase || pod.spec.readinessGates) this.wake();
  }

  /** Stops the pod for good: within its grace period if `gently`, else at once. Resolves when nothing of it is left. */
  drop(gently: boolean): Promise<void> {
    this.#isDropped = true;
    return this.#stopWithin(gently ? getGraceMs(this.record) : 0);
  }

  evict(message: string): Promise<void> {
    return this.#failWithin(0, { reason: 'Evicted', message });
  }

  /** Fails the pod, and stops it within its grace period. */
  stop(verdict: PodFailure, maxGraceMs = Number.POSITIVE_INFINITY): Promise<void> {
    return this.#failWithin(Math.min(getGraceMs(this.record), maxGraceMs), verdict);
  }

  /** Ignored while the pod's first sandbox or container is being made: that operation wakes the worker when it ends. */
  runtimeChanged(): void {
    if (!this.#operations.isRunning(isMaking) || Object.values(this.record.runs).some(isLive)) this.wake();
  }

  wake(): void {
    this.#loop.wake();
  }

  /** Stops working. The pod goes on running. */
  close(): void {
    void this.#loop.close();
    this.#operations.abort();
    this.#probes.close();
    this.#objects.close();
    this.#context.hooks.close();
    for (const resolve of this.#whenClosed.splice(0)) resolve();
  }

  #createHandle(checkpoint: Checkpoint): PodHandle {
    return {
      source: checkpoint.record.source,
      getPod: () => checkpoint.record.pod,
      isDeleted: () => this.#isDropped || checkpoint.record.pod.metadata.deletionTimestamp !== undefined,
      loadState: (key) => checkpoint.record.hooks?.[key],
      saveState: (key, value) => checkpoint.update({ hooks: { ...checkpoint.record.hooks, [key]: value } }),
      retry: () => {
        this.#operations.retryNow();
        this.wake();
      },
      stop: (failure) => void this.stop(failure),
    };
  }

  /** One pass. Returns when to wake. */
  async #sync(): Promise<number | undefined> {
    try {
      const observed = await this.#observe();
      // An operation that ended meanwhile may have changed what was read, and a plan from that could repeat its work.
      if (this.#loop.isCurrent) await updateFromRuntime(this.#context, observed);
      return this.#loop.isCurrent ? this.#act(observed) : undefined;
    } catch (error) {
      return this.#loop.isCurrent ? this.#publish(this.#operations.recordFailure(OBSERVING, error)) : undefined;
    }
  }

  async #observe(): Promise<RuntimeState> {
    const { runtime } = this.#context.deps;
    const { uid } = this.record.pod.metadata;
    const [sandboxes, containers] = await Promise.all([runtime.listSandboxes(uid), runtime.listContainers(uid)]);
    const retire = (sandbox: Sandbox): Sandbox =>
      this.#retiredSandboxes.has(sandbox.id) ? { ...sandbox, ready: false } : sandbox;
    return { sandboxes: sandboxes.map(retire), containers };
  }

  /** Returns when to wake. */
  #act(observed: RuntimeState): number | undefined {
    const now = Date.now();
    const operations = this.#operations;
    const ends = this.#stopBy !== undefined || isTerminating(this.record);
    this.#observed = observed;
    this.#dropOutdatedBackoffs(observed);
    this.#probes.follow(ends || this.isOrphaned);

    const { record } = this;
    const { backoff } = this.#context.deps;
    const next = computePodActions({
      record,
      observed,
      volumes: this.#executor.volumes,
      backoffs: operations.backoffs,
      stopBy: this.#stopBy,
      needsFinalizing: this.#needsFinalizing,
      backoff,
      now,
    });
    const wanted = (this.isOrphaned && !ends ? [] : next.actions).map((action) => this.#executor.toOperation(action));
    operations.abort(({ name, isOptional, isStart }) =>
      isStart ? ends : isOptional === true && !wanted.some((operation) => operation.name === name),
    );
    // Skip clean-up during a start: its unrecorded container would look orphaned.
    const mayRemove = !operations.isRunning(isMaking);
    const retryTimes = wanted.map((operation) =>
      mayRemove || !operation.isRemoval ? operations.ensure(operation, now) : undefined,
    );

    const wasGone = this.#isGone;
    this.#isGone = ends && operations.isIdle && wanted.length === 0 && next.wakeAt === undefined;
    if (this.#isGone && !wasGone) this.#context.hooks.release();
    const wakeAt = this.#publish(earliest([next.wakeAt, ...retryTimes]));
    if (this.#isGone && record.pod.metadata.deletionTimestamp) this.#source.finishDeletion(record.pod);
    if (this.#isGone) for (const resolve of this.#whenGone.splice(0)) resolve();
    return wakeAt;
  }

  /** A call can take effect though it fails. It is then never made again, and its failure would explain later waits. */
  #dropOutdatedBackoffs({ sandboxes }: RuntimeState): void {
    const { backoffs } = this.#operations;
    backoffs.delete(OBSERVING.name);
    if (sandboxes.some(({ ready }) => ready)) backoffs.delete('sandbox');
    if (sandboxes.length === 0) backoffs.delete('remove sandbox');
    for (const [name, run] of Object.entries(this.record.runs))
      if (isLive(run) && run.startedAt !== undefined) backoffs.delete(startOperationKey(name));
  }

  #publish(wakeAt: number | undefined): number | undefined {
    const now = Date.now();
    if (this.#operations.isRunning(({ name }) => name === 'finalize')) {
      this.#quietUntil ??= now + QUIET_FINALIZING_MS;
      if (now < this.#quietUntil) return earliest([wakeAt, this.#quietUntil]);
    }
    const before = this.#statusManager.status;
    const isStarting = !this.#operations.isIdle && this.#operations.backoffs.size === 0;
    const hasNews = !isStarting || Object.keys(this.record.runs).length > 0;
    const publishAt =
      (!hasNews && this.#statusManager.quietUntil(now)) ||
      this.#statusManager.publish(this.#status(now), isStarting, now);
    if (this.#statusManager.status !== before) this.#context.deps.changed(this.view);
    return earliest([wakeAt, publishAt]);
  }

  get #needsFinalizing(): boolean {
    return this.record.admitted && !this.#executor.isFinalized;
  }

  #status(now: number): PodStatus {
    const { record } = this;
    const { deps, hooks } = this.#context;
    const hadSandbox = record.conditions.some(
      ({ type, status }) => type === 'PodReadyToStartContainers' && status === 'True',
    );
    const holdsNothing = this.#isGone || hasReportedFinalPhase(record) || !holdsScarceResources(record);
    const status = generatePodStatus({
      record,
      backoffs: this.#operations.backoffs,
      hasSandbox: this.#observed ? this.sandboxId !== undefined : hadSandbox,
      isStopping: this.#stopBy !== undefined,
      isReleased: holdsNothing && !this.#needsFinalizing,
      nodeIp: deps.node().ip,
      secondaryNodeIp: deps.node().secondaryIp,
      runtimeName: deps.runtime.name,
      backoff: deps.backoff,
      now,
    });
    return hooks.filterStatus(status);
  }

  #inputsChanged(): void {
    this.#executor.inputsChanged();
    this.#operations.retryNow();
    this.wake();
  }

  /** The grace period runs on this machine's clock, from when the deletion is first seen. A later one can shorten it. */
  #takeDeletion({ metadata }: Pod): void {
    if (metadata.deletionTimestamp) this.#setStopBy(getGraceMs(this.record, metadata.deletionGracePeriodSeconds));
  }

  #setStopBy(withinMs: number): void {
    this.#stopBy = Math.min(this.#stopBy ?? Number.POSITIVE_INFINITY, Date.now() + withinMs);
  }

  /** Resolves when nothing of the pod is left, or this worker no longer looks after it. */
  async #failWithin(ms: number, verdict: PodFailure): Promise<void> {
    if (this.#loop.isClosed) return;
    if (!isTerminating(this.record)) this.#executor.fail(verdict);
    await Promise.race([this.#stopWithin(ms), new Promise<void>((resolve) => this.#whenClosed.push(resolve))]);
  }

  #stopWithin(ms: number): Promise<void> {
    this.#setStopBy(ms);
    return new Promise((resolve) => {
      this.#whenGone.push(resolve);
      this.wake();
    });
  }
}

function isMaking({ name, isStart }: Operation): boolean {
  return isStart === true || name === 'sandbox';
}

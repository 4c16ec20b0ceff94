import type { Pod, PodStatus } from '../../kube/types.js';
import { PodEventRecorder } from '../../pod-api/event-recorder.js';
import { isLive, type PodFailure, type PodRecord, startOperationKey } from '../../pod-api/record.js';
import type { PodView } from '../../pod-api/runner.js';
import type { PodObjects, PodSource } from '../../pod-api/source.js';
import { earliest, LONGEST_TIMER_MS } from '../../time/timers.js';
import { computePodActions, getGraceMs, holdsScarceResources, type RuntimeState } from './actions.js';
import { applyMutableFields, hasRelevantChange } from './changes.js';
import type { Checkpoint } from './checkpoint.js';
import type { PodContext, WorkerDeps } from './context.js';
import { ActionExecutor } from './executor.js';
import { type Operation, Operations } from './operations.js';
import { ProbeManager } from './probe-manager.js';
import { isTerminating } from './progress.js';
import { updateFromRuntime } from './runtime-state.js';
import { generatePodStatus } from './status.js';
import { StatusManager } from './status-manager.js';

const OBSERVING = { name: 'observe', failureEvent: 'FailedSync' };

/**
 * Owns one pod, by UID. Whatever happens only wakes it; it then reads the runtime afresh, plans, sets off the tasks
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
  readonly #whenGone: (() => void)[] = [];
  readonly #whenClosed: (() => void)[] = [];
  #observed: RuntimeState | undefined;
  #stopBy: number | undefined;
  #timer: NodeJS.Timeout | undefined;
  #loop: 'asleep' | 'working' | 'woken again' | 'closed' = 'asleep';
  /** Nothing of the pod is left on the node but its checkpoint and logs. */
  #isGone = false;
  #isDropped = false;

  constructor(deps: WorkerDeps, source: PodSource, checkpoint: Checkpoint, isOrphaned = false) {
    this.isOrphaned = isOrphaned;
    const { pod } = checkpoint.record;
    const events = new PodEventRecorder((event) => source.record(this.record.pod, event));
    this.#source = source;
    this.#objects = source.objectsFor(pod, () => this.#inputsChanged());
    this.#context = {
      deps,
      checkpoint,
      events,
      setup: deps.setups.for(pod, this.#objects, events.record),
      wake: () => this.wake(),
      invalidateRuntimeState: () => {
        if (this.#loop === 'working') this.wake();
      },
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
    this.#takeDeletion(pod);
    // Most updates are echoes of this worker's own status, and call for nothing.
    if (hasChanged) this.#inputsChanged();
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
  stop(verdict: PodFailure): Promise<void> {
    return this.#failWithin(getGraceMs(this.record), verdict);
  }

  /** While the first of a pod is being made, the runtime can only be telling of that, and its end wakes the worker. */
  runtimeChanged(): void {
    if (!this.#operations.isRunning(isMaking) || Object.values(this.record.runs).some(isLive)) this.wake();
  }

  wake(): void {
    if (this.#loop === 'working') this.#loop = 'woken again';
    else if (this.#loop === 'asleep') void this.#work();
  }

  /** Stops working. The pod goes on running. */
  close(): void {
    this.#loop = 'closed';
    clearTimeout(this.#timer);
    this.#operations.abort();
    this.#probes.close();
    this.#objects.close();
    for (const resolve of this.#whenClosed.splice(0)) resolve();
  }

  async #work(): Promise<void> {
    clearTimeout(this.#timer);
    let wakeAt: number | undefined;
    do {
      this.#loop = 'working';
      try {
        const observed = await this.#observe();
        // A task that ended meanwhile may have changed what was read, and a plan from that could repeat its work.
        if (this.#loop === 'working') await updateFromRuntime(this.#context, observed);
        if (this.#loop === 'working') wakeAt = this.#act(observed);
      } catch (error) {
        if (this.#loop === 'working') wakeAt = this.#publish(this.#operations.hold(OBSERVING, error));
      }
    } while ((this.#loop as string) === 'woken again');
    if (this.#loop !== 'working') return;
    this.#loop = 'asleep';
    if (wakeAt !== undefined)
      this.#timer = setTimeout(() => this.wake(), Math.min(Math.max(wakeAt - Date.now(), 0), LONGEST_TIMER_MS));
  }

  async #observe(): Promise<RuntimeState> {
    const { runtime } = this.#context.deps;
    const { uid } = this.record.pod.metadata;
    const [sandboxes, containers] = await Promise.all([runtime.listSandboxes(uid), runtime.listContainers(uid)]);
    return { sandboxes, containers };
  }

  /** Returns when to wake. */
  #act(observed: RuntimeState): number | undefined {
    const now = Date.now();
    const tasks = this.#operations;
    const ends = this.#stopBy !== undefined || isTerminating(this.record);
    this.#observed = observed;
    this.#dropOutdatedHolds(observed);
    this.#probes.follow(ends || this.isOrphaned);

    const { record } = this;
    const { backoff } = this.#context.deps;
    const next = computePodActions({
      record,
      observed,
      volumes: this.#executor.volumes,
      holds: tasks.holds,
      stopBy: this.#stopBy,
      backoff,
      now,
    });
    const wanted = (this.isOrphaned && !ends ? [] : next.actions).map((action) => this.#executor.taskFor(action));
    tasks.abort(({ name, isOptional, isStart }) =>
      isStart ? ends : isOptional === true && !wanted.some((task) => task.name === name),
    );
    // What a start that is under way has made so far would look like litter.
    const mayRemove = !tasks.isRunning(isMaking);
    const retryTimes = wanted.map((task) => (mayRemove || !task.isRemoval ? tasks.ensure(task, now) : undefined));

    this.#isGone = ends && tasks.isIdle && wanted.length === 0 && next.wakeAt === undefined;
    const wakeAt = this.#publish(earliest([next.wakeAt, ...retryTimes]));
    if (this.#isGone && record.pod.metadata.deletionTimestamp) this.#source.finishDeletion(record.pod);
    if (this.#isGone) for (const resolve of this.#whenGone.splice(0)) resolve();
    return wakeAt;
  }

  /** A call can take effect though it fails. It is then never made again, and its failure would explain later waits. */
  #dropOutdatedHolds({ sandboxes }: RuntimeState): void {
    const { holds } = this.#operations;
    holds.delete(OBSERVING.name);
    if (sandboxes.some(({ ready }) => ready)) holds.delete('sandbox');
    if (sandboxes.length === 0) holds.delete('remove sandbox');
    for (const [name, run] of Object.entries(this.record.runs))
      if (isLive(run) && run.startedAt !== undefined) holds.delete(startOperationKey(name));
  }

  #publish(wakeAt: number | undefined): number | undefined {
    const now = Date.now();
    const before = this.#statusManager.status;
    const isStarting = !this.#operations.isIdle && this.#operations.holds.size === 0;
    const hasNews = !isStarting || Object.keys(this.record.runs).length > 0;
    const publishAt =
      (!hasNews && this.#statusManager.quietUntil(now)) ||
      this.#statusManager.publish(this.#status(now), isStarting, now);
    if (this.#statusManager.status !== before) this.#context.deps.changed(this.view);
    return earliest([wakeAt, publishAt]);
  }

  #status(now: number): PodStatus {
    const { record } = this;
    const { deps } = this.#context;
    const hadSandbox = record.conditions.some(
      ({ type, status }) => type === 'PodReadyToStartContainers' && status === 'True',
    );
    const wasReleased = record.conditions.some(({ reason }) => reason === 'PodCompleted' || reason === 'PodFailed');
    return generatePodStatus({
      record,
      holds: this.#operations.holds,
      hasSandbox: this.#observed ? this.sandboxId !== undefined : hadSandbox,
      isStopping: this.#stopBy !== undefined,
      isReleased: this.#isGone || wasReleased || !holdsScarceResources(record),
      nodeIp: deps.node().ip,
      runtimeName: deps.runtime.name,
      backoff: deps.backoff,
      now,
    });
  }

  #inputsChanged(): void {
    this.#executor.inputsChanged();
    this.#operations.hurry();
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
    if (this.#loop === 'closed') return;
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

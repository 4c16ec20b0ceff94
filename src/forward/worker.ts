import { isReplacedOnFailure } from '../admission/gate.js';
import { errorMessage } from '../errors/errors.js';
import type { Pod } from '../kube/types.js';
import { ConfigError } from '../pod-api/plugin.js';
import { hasFinished } from '../pod-api/pod.js';
import type { PodEvent, PodObjects } from '../pod-api/source.js';
import { getLogDirectory } from '../pods/logs/folders.js';
import type { LogRotator } from '../runtime/log-rotator.js';
import { type Backoff, delayAfter } from '../time/backoff.js';
import type { Backend } from './backend.js';
import { getBackingName } from './draft.js';
import { describeLoss, graceToAsk, keepFor } from './endings.js';
import { lastingFailure, launch } from './launch.js';
import { LogCollector } from './log-collector.js';
import type { ForwardingOptions } from './options.js';
import type { Records } from './records.js';
import type { Reporter } from './reporter.js';
import { type Failure, failedStatus, hasStarted, mirroredStatus, waitingStatus } from './status.js';

/** What the workers of one runner share. */
export interface ForwarderDeps {
  options: ForwardingOptions;
  backend: Backend;
  records: Records;
  /** The watched backing pods, by the UID of the pod that each is for. */
  backingPods: ReadonlyMap<string, Pod>;
  rotator?: LogRotator;
  signal: AbortSignal;
  /** The pod's source has dropped it, and nothing of it is left. */
  onGone(uid: string): void;
}

const RETRY: Backoff = { initialMs: 200, maxMs: 10_000, jitter: 0.2 };

/** Keeps one pod and its backing pod in step. Any news only prompts a fresh look at both. */
export class Forwarder {
  readonly reporter: Reporter;
  readonly #place: ForwarderDeps;
  readonly #uid: string;
  readonly #collector: LogCollector | undefined;
  #objects: PodObjects | undefined;
  #wasForwarded: boolean;
  #finishedAt: number | undefined;
  /** Whether copies of its ConfigMaps and Secrets may be in the other cluster. */
  #hasCopies = true;
  #failures = 0;
  #timer: NodeJS.Timeout | undefined;
  #working: Promise<void> | undefined;
  #stale = false;

  constructor(reporter: Reporter, place: ForwarderDeps) {
    const { backend, rotator, signal, records, options } = place;
    this.reporter = reporter;
    this.#place = place;
    this.#uid = reporter.pod.metadata.uid;
    const record = records.read(this.#uid);
    // The pod's status is the witness if this machine's disk is new.
    this.#wasForwarded = record !== undefined || hasStarted(reporter.status);
    reporter.report(({ previous }) => record?.finalStatus ?? previous);
    if (hasFinished(reporter.status)) this.#finishedAt = Date.now();
    const folder = getLogDirectory(options.layout, reporter.pod);
    const hooks = { record: (event: PodEvent) => reporter.record(event), onIdle: () => this.wake() };
    this.#collector = rotator && new LogCollector({ backend, folder, rotator, signal, ...hooks });
  }

  get backing(): Pod | undefined {
    return this.#place.backingPods.get(this.#uid);
  }

  wake(): void {
    this.#stale = true;
    this.#working ??= this.#work();
  }

  /** Fails the pod for good, unless it has finished. */
  fail(failure: Failure): void {
    if (this.#finishedAt !== undefined) return;
    this.reporter.record({ type: 'Warning', reason: failure.reason, message: failure.message });
    this.reporter.report((input) => failedStatus(input, failure));
    this.#finish();
  }

  async close(): Promise<void> {
    await this.#working;
    clearTimeout(this.#timer);
    this.#closeObjects();
  }

  async #work(): Promise<void> {
    // Lets `wake` note that the work has begun before it can end.
    await Promise.resolve();
    while (this.#stale && !this.#place.signal.aborted) {
      this.#stale = false;
      clearTimeout(this.#timer);
      try {
        await this.#step();
        this.#failures = 0;
      } catch (error) {
        if (this.#place.signal.aborted) break;
        this.#place.options.log.warn({ pod: this.reporter.pod.metadata.name }, errorMessage(error));
        this.#wakeIn(delayAfter(++this.#failures, RETRY));
      }
    }
    this.#working = undefined;
  }

  async #step(): Promise<void> {
    const { backing, reporter } = this;
    this.#collector?.update(backing);
    if (reporter.dropped || reporter.pod.metadata.deletionTimestamp) return this.#terminate(backing);
    if (this.#finishedAt !== undefined) return this.#tidy(backing, this.#finishedAt);
    if (backing && !backing.metadata.deletionTimestamp) return this.#mirror(backing);
    if (!backing && !this.#wasForwarded) return this.#launch();
    // The watch may only be behind.
    if (!backing && (await this.#findBacking())) return;
    return this.#handleLoss(backing);
  }

  async #launch(): Promise<void> {
    const { backend, options } = this.#place;
    const { reporter } = this;
    const objects = (this.#objects ??= reporter.source.objectsFor(reporter.pod, () => this.wake()));
    const record = (event: PodEvent): void => reporter.record(event);
    try {
      const context = { pod: reporter.pod, node: options.node(), objects, record };
      const backing = await launch(context, reporter.source.name, backend, options);
      this.#noteForwarded();
      record({
        type: 'Normal',
        reason: 'Forwarded',
        message: `Created pod ${backend.describe(backing)} in the other cluster`,
      });
    } catch (error) {
      if (this.#place.signal.aborted || this.#finishedAt !== undefined) throw error;
      const message = errorMessage(error);
      record({ type: 'Warning', reason: 'FailedCreatePodSandBox', message });
      const failure = lastingFailure(error);
      if (failure && !isReplacedOnFailure(reporter.pod)) return this.fail(failure);
      const reason = error instanceof ConfigError ? 'CreateContainerConfigError' : failure?.reason;
      reporter.report((input) => waitingStatus(input, message, reason));
      throw error;
    }
  }

  #mirror(backing: Pod): void {
    const { reporter } = this;
    if (!this.#wasForwarded) this.#noteForwarded();
    reporter.report((input) => mirroredStatus(input, backing));
    if (!hasFinished(reporter.status)) return;
    this.#finish();
    if (this.#collector || reporter.status.phase !== 'Failed') return;
    const where = this.#place.backend.describe(backing);
    const message = `Logs are not collected on this node; read those of pod ${where} in the other cluster, which stays until this pod is deleted`;
    reporter.record({ type: 'Normal', reason: 'LogsNotCollected', message });
  }

  /** However its containers end now, they were stopped from outside, so the result cannot be taken for theirs. */
  #handleLoss(terminating: Pod | undefined): void {
    const { reporter } = this;
    const { backend, options, records } = this.#place;
    const message = describeLoss(`${backend.namespace}/${getBackingName(reporter.pod, options)}`, terminating);
    if (reporter.pod.spec.restartPolicy === 'Never') {
      return this.fail({
        reason: 'BackingPodLost',
        message: `${message}; it is not run again, since its restartPolicy is Never`,
      });
    }
    reporter.report((input) => waitingStatus(input, message));
    if (terminating) return;
    reporter.record({ type: 'Warning', reason: 'BackingPodLost', message: `${message}; creating it again` });
    records.remove(this.#uid);
    this.#wasForwarded = false;
    this.wake();
  }

  async #tidy(backing: Pod | undefined, finishedAt: number): Promise<void> {
    if (backing && !backing.metadata.deletionTimestamp) {
      const delay = keepFor(backing, this.#collector) - (Date.now() - finishedAt);
      if (delay <= 0) await this.#place.backend.delete('pods', backing, hasFinished(backing.status) ? undefined : 1);
      else if (Number.isFinite(delay)) this.#wakeIn(delay);
    }
    await this.#deleteCopies();
  }

  async #terminate(watched: Pod | undefined): Promise<void> {
    const { reporter } = this;
    const backing = watched ?? (await this.#findBacking());
    if (backing) {
      if (!hasFinished(reporter.status)) reporter.report((input) => mirroredStatus(input, backing));
      if (hasFinished(backing.status) && this.#collector?.idle === false) return;
      const grace = graceToAsk(reporter.pod, backing);
      if (grace !== undefined) await this.#place.backend.delete('pods', backing, grace);
      // A pod that the watch has not seen may go without a word from it.
      if (!watched) this.#wakeIn(RETRY.initialMs);
      return;
    }
    await this.#deleteCopies();
    if (!hasFinished(reporter.status)) {
      reporter.report((input) => failedStatus(input, { reason: 'Deleted', message: 'the pod was deleted' }));
    }
    if (!reporter.dropped) return reporter.source.finishDeletion(reporter.pod);
    this.#closeObjects();
    this.#place.records.remove(this.#uid);
    this.#place.onGone(this.#uid);
  }

  #findBacking(): Promise<Pod | undefined> {
    return this.#place.backend.find(getBackingName(this.reporter.pod, this.#place.options), this.#uid);
  }

  async #deleteCopies(): Promise<void> {
    if (this.#hasCopies) await this.#place.backend.deleteCopies(this.#uid);
    this.#hasCopies = false;
  }

  #noteForwarded(): void {
    this.#wasForwarded = true;
    this.#closeObjects();
    this.reporter.reach('forwarded');
    this.#place.records.write(this.#uid, { source: this.reporter.source.name });
  }

  /** The outcome is stored before the backing pod, which is its only other record, can be deleted. */
  #finish(): void {
    this.#finishedAt = Date.now();
    this.#closeObjects();
    this.wake();
    this.#place.records.write(this.#uid, { source: this.reporter.source.name, finalStatus: this.reporter.status });
  }

  #closeObjects(): void {
    this.#objects?.close();
    this.#objects = undefined;
  }

  #wakeIn(ms: number): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.wake(), ms);
  }
}

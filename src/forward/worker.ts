import { isReplacedOnFailure } from '../admission/gate.js';
import { findCause } from '../errors/causes.js';
import { errorMessage, hasCode } from '../errors/errors.js';
import { KubeError } from '../kube/errors.js';
import type { Pod } from '../kube/types.js';
import { attachHooks } from '../pod-api/hooks.js';
import { ConfigError, WaitingError } from '../pod-api/plugin.js';
import { hasFinished } from '../pod-api/pod.js';
import type { PodObjects } from '../pod-api/source.js';
import { getLogDirectory } from '../pods/logs/folders.js';
import type { LogRotator } from '../runtime/log-rotator.js';
import { type Backoff, delayAfter } from '../time/backoff.js';
import { SyncLoop } from '../time/sync-loop.js';
import type { Backend } from './backend.js';
import { getBackingName } from './draft.js';
import { chooseGracePeriod, describeLoss, getRetentionMs } from './endings.js';
import { admitBundle, toPermanentFailure } from './launch.js';
import { LogCollector } from './log-collector.js';
import type { ForwardingOptions } from './options.js';
import type { Records } from './records.js';
import type { Reporter } from './reporter.js';
import { buildFailedStatus, buildMirroredStatus, buildWaitingStatus, type Failure, hasStarted } from './status.js';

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
  readonly #deps: ForwarderDeps;
  readonly #uid: string;
  readonly #loop = new SyncLoop(() => this.#sync());
  readonly #collector: LogCollector | undefined;
  #objects: PodObjects | undefined;
  #wasForwarded: boolean;
  /** As in the record. */
  #creatingSince: string | undefined;
  #finishedAt: number | undefined;
  /** Whether copies of its ConfigMaps and Secrets may be in the other cluster. */
  #hasCopies = true;
  #failures = 0;
  readonly #hookStates: Record<string, unknown>;
  /** When the pass that is under way wants the next one. */
  #wakeAt: number | undefined;

  constructor(reporter: Reporter, deps: ForwarderDeps) {
    const { backend, rotator, signal, records, options } = deps;
    this.reporter = reporter;
    this.#deps = deps;
    this.#uid = reporter.pod.metadata.uid;
    const record = records.read(this.#uid);
    this.#hookStates = record?.hooks ?? {};
    reporter.hooks = attachHooks(options.hooks ?? [], {
      source: reporter.source.name,
      getPod: () => reporter.pod,
      isDeleted: () => reporter.dropped || reporter.pod.metadata.deletionTimestamp !== undefined,
      loadState: (key) => this.#hookStates[key],
      saveState: (key, value) => Object.assign(this.#hookStates, { [key]: value }),
      retry: () => this.wake(),
      stop: (failure) => this.fail(failure),
    });
    this.#creatingSince = record?.creatingSince;
    // If the record was lost with the disk, the pod's status still shows that it has run.
    this.#wasForwarded = (record !== undefined && !this.#creatingSince) || hasStarted(reporter.status);
    reporter.report(({ previous }) => record?.finalStatus ?? previous);
    if (hasFinished(reporter.status)) this.#finishedAt = Date.now();
    const folder = getLogDirectory(options.layout, reporter.pod);
    const hooks = { record: reporter.events.record, onIdle: () => this.wake() };
    this.#collector = rotator && new LogCollector({ backend, folder, rotator, signal, ...hooks });
  }

  get backing(): Pod | undefined {
    return this.#deps.backingPods.get(this.#uid);
  }

  wake(): void {
    this.#loop.wake();
  }

  /** Fails the pod for good, unless it has finished. */
  fail(failure: Failure): void {
    if (this.#finishedAt !== undefined) return;
    this.reporter.events.record({ type: 'Warning', reason: failure.reason, message: failure.message });
    this.reporter.report((input) => buildFailedStatus(input, failure));
    this.#finish();
  }

  async close(): Promise<void> {
    await this.#loop.close();
    this.#closeObjects();
    this.reporter.hooks.close();
  }

  /** One pass. Returns when to wake. */
  async #sync(): Promise<number | undefined> {
    const { signal, options } = this.#deps;
    this.#wakeAt = undefined;
    try {
      if (!signal.aborted) await this.#step();
      this.#failures = 0;
    } catch (error) {
      if (signal.aborted) return undefined;
      options.log.warn({ pod: this.reporter.pod.metadata.name }, errorMessage(error));
      this.#wakeIn(delayAfter(++this.#failures, RETRY));
    }
    return this.#wakeAt;
  }

  async #step(): Promise<void> {
    const { backing, reporter } = this;
    this.#collector?.update(backing);
    if (hasFinished(reporter.status)) await reporter.finalize();
    if (reporter.dropped || reporter.pod.metadata.deletionTimestamp) return this.#terminate(backing);
    if (this.#finishedAt !== undefined) return this.#cleanUpFinished(backing, this.#finishedAt);
    if (backing && !backing.metadata.deletionTimestamp) return this.#mirror(backing);
    if (!backing && !this.#wasForwarded) {
      return this.#creatingSince ? this.#resolveCreation(this.#creatingSince) : this.#launch();
    }
    // The watch may only be behind.
    if (!backing && (await this.#findBacking())) return;
    return this.#handleLoss(backing);
  }

  async #launch(): Promise<void> {
    const { backend, options } = this.#deps;
    const { reporter } = this;
    const objects = (this.#objects ??= reporter.source.openObjects(reporter.pod, () => this.wake()));
    const { record } = reporter.events;
    try {
      const context = { pod: reporter.pod, node: options.node(), objects, record };
      const bundle = await admitBundle(context, { source: reporter.source.name, hooks: reporter.hooks }, options);
      const backing = await backend.create(bundle, (resourceVersion) => this.#noteCreating(resourceVersion));
      this.#noteForwarded();
      record({
        type: 'Normal',
        reason: 'Forwarded',
        message: `Created pod ${backend.describe(backing)} in the other cluster`,
      });
    } catch (error) {
      if (this.#deps.signal.aborted || this.#finishedAt !== undefined) throw error;
      if (isRefusal(error)) this.#noteNotCreated();
      const message = errorMessage(error);
      if (error instanceof WaitingError) {
        reporter.events.warn(error.event, message);
        return reporter.report((input) => buildWaitingStatus(input, message, error.reason));
      }
      reporter.events.warn('FailedCreatePodSandBox', message, undefined, findCause(error));
      const failure = toPermanentFailure(error);
      if (failure && !isReplacedOnFailure(reporter.pod)) return this.fail(failure);
      const reason = error instanceof ConfigError ? 'CreateContainerConfigError' : failure?.reason;
      reporter.report((input) => buildWaitingStatus(input, message, reason));
      throw error;
    }
  }

  /** After a crash or a lost answer, the backing pod may have been created, have run, and have been deleted unseen. */
  async #resolveCreation(since: string): Promise<void> {
    const { backend, options } = this.#deps;
    const name = getBackingName(this.reporter.pod, options);
    const created = (await this.#findBacking()) ? 'yes' : await backend.wasCreatedSince(name, this.#uid, since);
    if (this.#finishedAt !== undefined) return;
    if (created === 'unknown') {
      const doubt = `the other cluster can no longer tell whether pod ${backend.namespace}/${name} was created and has run`;
      return this.fail({
        reason: 'BackingPodLost',
        message: `${doubt}; it is not tried again, since its restartPolicy is Never`,
      });
    }
    if (created === 'no') {
      this.#noteNotCreated();
      return this.#launch();
    }
    this.#noteForwarded();
    this.wake();
  }

  #mirror(backing: Pod): void {
    const { reporter } = this;
    if (!this.#wasForwarded) this.#noteForwarded();
    reporter.report((input) => buildMirroredStatus(input, backing));
    if (!hasFinished(reporter.status)) return;
    this.#finish();
    if (this.#collector || reporter.status.phase !== 'Failed') return;
    const where = this.#deps.backend.describe(backing);
    const message = `Logs are not collected on this node; read those of pod ${where} in the other cluster, which stays until this pod is deleted`;
    reporter.events.record({ type: 'Normal', reason: 'LogsNotCollected', message });
  }

  /** Something else deleted the backing pod, so its containers' exit codes are not the pod's result. */
  #handleLoss(terminating: Pod | undefined): void {
    const { reporter } = this;
    const { backend, options, records } = this.#deps;
    const message = describeLoss(`${backend.namespace}/${getBackingName(reporter.pod, options)}`, terminating);
    if (reporter.pod.spec.restartPolicy === 'Never') {
      return this.fail({
        reason: 'BackingPodLost',
        message: `${message}; it is not run again, since its restartPolicy is Never`,
      });
    }
    reporter.report((input) => buildWaitingStatus(input, message));
    if (terminating) return;
    reporter.events.record({ type: 'Warning', reason: 'BackingPodLost', message: `${message}; creating it again` });
    records.remove(this.#uid);
    this.#wasForwarded = false;
    this.wake();
  }

  async #cleanUpFinished(backing: Pod | undefined, finishedAt: number): Promise<void> {
    if (backing && !backing.metadata.deletionTimestamp) {
      const delay = getRetentionMs(backing, this.#collector) - (Date.now() - finishedAt);
      if (delay <= 0) await this.#deps.backend.delete('pods', backing, hasFinished(backing.status) ? undefined : 1);
      else if (Number.isFinite(delay)) this.#wakeIn(delay);
    }
    await this.#deleteCopies();
  }

  async #terminate(watched: Pod | undefined): Promise<void> {
    const { reporter } = this;
    const backing = watched ?? (await this.#findBacking());
    if (backing) {
      if (!hasFinished(reporter.status)) reporter.report((input) => buildMirroredStatus(input, backing));
      if (hasFinished(backing.status) && this.#collector?.idle === false) return;
      const grace = chooseGracePeriod(reporter.pod, backing);
      if (grace !== undefined) await this.#deps.backend.delete('pods', backing, grace);
      // The watch has not seen this pod, so it may not report the deletion either.
      if (!watched) this.#wakeIn(RETRY.initialMs);
      return;
    }
    await this.#deleteCopies();
    if (!hasFinished(reporter.status)) {
      reporter.report((input) => buildFailedStatus(input, { reason: 'Deleted', message: 'the pod was deleted' }));
    }
    await reporter.finalize();
    if (!reporter.dropped) return reporter.source.finishDeletion(reporter.pod);
    this.#closeObjects();
    reporter.hooks.close();
    this.#deps.records.remove(this.#uid);
    this.#deps.onGone(this.#uid);
  }

  #findBacking(): Promise<Pod | undefined> {
    return this.#deps.backend.find(getBackingName(this.reporter.pod, this.#deps.options), this.#uid);
  }

  async #deleteCopies(): Promise<void> {
    if (this.#hasCopies) await this.#deps.backend.deleteCopies(this.#uid);
    this.#hasCopies = false;
  }

  /** Only for a pod that must not run twice. Any other gets a new backing pod when one is lost. */
  #noteCreating(creatingSince: string): void {
    if (this.reporter.pod.spec.restartPolicy !== 'Never' || this.#finishedAt !== undefined) return;
    this.#saveRecord(creatingSince);
    this.#creatingSince = creatingSince;
  }

  #noteNotCreated(): void {
    if (this.#creatingSince) this.#deps.records.remove(this.#uid);
    this.#creatingSince = undefined;
  }

  #noteForwarded(): void {
    this.#wasForwarded = true;
    this.#creatingSince = undefined;
    this.#closeObjects();
    this.reporter.events.mark('forwarded');
    this.#saveRecord();
  }

  /** The outcome is stored before the backing pod, which is its only other record, can be deleted. */
  #finish(): void {
    this.#finishedAt = Date.now();
    this.#closeObjects();
    this.wake();
    this.#saveRecord();
  }

  /** Every write keeps the outcome: a pod can be stopped while its backing pod is being created. */
  #saveRecord(creatingSince?: string): void {
    const { source, status } = this.reporter;
    const finalStatus = this.#finishedAt === undefined ? undefined : status;
    this.#deps.records.write(this.#uid, { source: source.name, creatingSince, finalStatus, hooks: this.#hookStates });
  }

  #closeObjects(): void {
    this.#objects?.close();
    this.#objects = undefined;
  }

  #wakeIn(ms: number): void {
    this.#wakeAt = Date.now() + ms;
  }
}

/** Whether a creation certainly had no effect. A conflict may be with an earlier try that arrived late. */
function isRefusal(error: unknown): boolean {
  if (!(error instanceof KubeError)) return false;
  return (error.status >= 400 && error.status < 500 && error.status !== 409) || hasCode(error.cause, 'ECONNREFUSED');
}

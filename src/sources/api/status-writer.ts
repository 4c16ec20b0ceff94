import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import type { KubeClient } from '../../kube/client.js';
import { isNewer, sameContent } from '../../kube/compare.js';
import { hasStatus, isInvalid, isNotFound } from '../../kube/errors.js';
import { apiPath } from '../../kube/paths.js';
import type { Pod, PodStatus } from '../../kube/types.js';
import { type Backoff, delayAfter } from '../../time/backoff.js';
import { computeStatusPatch } from './status-patch.js';

export const WRITES_AT_ONCE = 16;
const BACKOFF: Backoff = { initialMs: 50, maxMs: 15_000, jitter: 0.25 };

type StoredPod = Pick<Pod, 'metadata' | 'status'>;

interface Delivery {
  /** The newest version seen, in the watch or in an answer. Absent until the first list. */
  stored?: StoredPod;
  wanted?: PodStatus;
  /** What the last write asked for, and what the API server made of it. It may drop fields that it does not know. */
  last?: { asked: PodStatus; got: PodStatus | undefined };
  deletion?: 'wanted' | 'done';
  failures: number;
  retry?: NodeJS.Timeout;
}

/**
 * Keeps each pod's status in the API server equal to the node's, then completes its deletion. It compares the newest
 * status with the newest stored version, so lost writes, outages and others' changes are all repaired in the same way.
 */
export class StatusWriter {
  readonly #client: KubeClient;
  readonly #log: Logger;
  readonly #deliveries = new Map<string, Delivery>();
  readonly #waiting = new Set<Delivery>();
  readonly #writing = new Map<Delivery, Promise<void>>();
  #listed = false;
  #warnedAt = Number.NEGATIVE_INFINITY;

  constructor(client: KubeClient, log: Logger) {
    this.#client = client;
    this.#log = log;
  }

  /** Takes the complete list of pods. The API server answers, so whatever waits for a retry goes now. */
  replace(pods: Pod[]): void {
    const listed = new Set(pods.map((pod) => pod.metadata.uid));
    for (const uid of this.#deliveries.keys()) if (!listed.has(uid)) this.forget(uid);
    this.#listed = true;
    for (const pod of pods) {
      const delivery = this.#open(pod.metadata.uid);
      clearTimeout(delivery.retry);
      // Versions are not compared here, since they go back when a cluster is restored from a backup.
      Object.assign(delivery, { stored: pod, retry: undefined });
      this.#review(delivery);
    }
  }

  observe(pod: Pod): void {
    const delivery = this.#open(pod.metadata.uid);
    if (store(delivery, pod)) this.#review(delivery);
  }

  forget(uid: string): void {
    const delivery = this.#deliveries.get(uid);
    if (!delivery) return;
    clearTimeout(delivery.retry);
    delivery.wanted = undefined;
    delivery.deletion = 'done';
    this.#deliveries.delete(uid);
  }

  has(uid: string): boolean {
    return !this.#listed || this.#deliveries.has(uid);
  }

  report(uid: string, status: PodStatus): void {
    if (!this.has(uid)) return;
    const delivery = this.#open(uid);
    delivery.wanted = status;
    // Events that have already arrived are handled first, so a task that ended at once costs one write, not two.
    afterPendingInput(() => this.#review(delivery));
  }

  finishDeletion(uid: string): void {
    if (!this.has(uid)) return;
    const delivery = this.#open(uid);
    delivery.deletion ??= 'wanted';
    this.#review(delivery);
  }

  /** Finishes what can be written within `withinMs`. The next agent reports the rest. */
  async close(withinMs: number): Promise<void> {
    const stop = (): void => {
      this.replace([]);
      this.#client.close();
    };
    const giveUp = setTimeout(stop, withinMs);
    await new Promise<void>(afterPendingInput);
    while (this.#writing.size > 0) await Promise.all(this.#writing.values());
    clearTimeout(giveUp);
    stop();
  }

  #open(uid: string): Delivery {
    const delivery = this.#deliveries.get(uid) ?? { failures: 0 };
    this.#deliveries.set(uid, delivery);
    return delivery;
  }

  /** A request is made only when its turn comes, so it carries all that has changed while it waited. */
  #review(delivery: Delivery): void {
    if (!this.#writing.has(delivery) && !delivery.retry) this.#waiting.add(delivery);
    for (const next of this.#waiting) {
      if (this.#writing.size >= WRITES_AT_ONCE) return;
      this.#waiting.delete(next);
      const request = this.#nextRequest(next);
      if (request) this.#writing.set(next, this.#follow(next, request));
    }
  }

  #nextRequest(delivery: Delivery): Promise<void> | undefined {
    const { stored, wanted, last, deletion } = delivery;
    if (!stored) return undefined;
    if (wanted && !(last && sameContent(last.asked, wanted) && sameContent(last.got, stored.status))) {
      const patch = computeStatusPatch(stored.status ?? {}, wanted);
      if (patch) return this.#patch(delivery, stored, wanted, patch);
    }
    return deletion === 'wanted' ? this.#delete(delivery, stored) : undefined;
  }

  async #patch(delivery: Delivery, stored: StoredPod, asked: PodStatus, status: object): Promise<void> {
    const { namespace, name, uid } = stored.metadata;
    const path = apiPath('v1', 'pods', namespace, name, 'status');
    try {
      // A UID cannot be changed, so naming it keeps the patch from a newer pod of the same name.
      const written = await this.#client.patch<Pod>(path, 'strategic', { metadata: { uid }, status });
      store(delivery, written);
      delivery.last = { asked, got: written.status };
    } catch (error) {
      if (!isInvalid(error) || wasReplaced(error)) throw error;
      this.#log.error(`the status of pod ${namespace}/${name} was refused: ${errorMessage(error)}`);
      delivery.last = { asked, got: stored.status };
    }
  }

  async #delete(delivery: Delivery, { metadata: { namespace, name, uid } }: StoredPod): Promise<void> {
    await this.#client.delete(apiPath('v1', 'pods', namespace, name), {
      gracePeriodSeconds: 0,
      preconditions: { uid },
    });
    delivery.deletion = 'done';
  }

  async #follow(delivery: Delivery, request: Promise<void>): Promise<void> {
    try {
      await request;
      delivery.failures = 0;
    } catch (error) {
      // "Not found" proves nothing: a server that has just started says so from an empty cache. The watch will tell.
      if (wasReplaced(error)) Object.assign(delivery, { wanted: undefined, deletion: 'done' });
      else if (this.#deliveries.has(delivery.stored?.metadata.uid ?? '')) this.#retryLater(delivery, error);
    }
    this.#writing.delete(delivery);
    this.#review(delivery);
  }

  #retryLater(delivery: Delivery, error: unknown): void {
    if (!isNotFound(error) && performance.now() - this.#warnedAt > 60_000) {
      this.#warnedAt = performance.now();
      this.#log.warn(`pod statuses are waiting, and will be sent again: ${errorMessage(error)}`);
    }
    delivery.failures += 1;
    delivery.retry = setTimeout(
      () => {
        delivery.retry = undefined;
        this.#review(delivery);
      },
      delayAfter(delivery.failures, BACKOFF),
    );
  }
}

/** Keeps what is needed of `pod`, unless a newer version is known. */
function store(delivery: Delivery, pod: Pod): boolean {
  if (!isNewer(pod, delivery.stored)) return false;
  const { namespace, name, uid, resourceVersion } = pod.metadata;
  delivery.stored = { metadata: { namespace, name, uid, resourceVersion }, status: pod.status };
  return true;
}

/** Another pod now has the name. */
function wasReplaced(error: unknown): boolean {
  if (hasStatus(error, 422)) return error.details.causes?.some(({ field }) => field === 'metadata.uid') ?? false;
  return hasStatus(error, 409) && /\bUID\b/.test(error.message);
}

/** Only the second immediate is sure to come after the event loop has polled again. */
function afterPendingInput(work: () => void): void {
  setImmediate(() => setImmediate(work));
}

import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import type { KubeClient } from '../../kube/client.js';
import { hasStatus } from '../../kube/errors.js';
import { apiPath } from '../../kube/paths.js';
import type { Pod } from '../../kube/types.js';
import { hasFinished } from '../../pod-api/pod.js';
import type { PodRunner, PodView } from '../../pod-api/runner.js';
import { type Backoff, delayAfter } from '../../time/backoff.js';
import { earliest, sleep } from '../../time/timers.js';
import { generateMirrorPod, getMirrorName, isMirrorOf, isStaticPod } from './mirror-pod.js';
import type { ApiSource } from './source.js';
import { StatusWriter } from './status-writer.js';

export interface MirrorManagerOptions {
  client: KubeClient;
  source: Pick<ApiSource, 'followMirrorPods'>;
  runner: Pick<PodRunner, 'list' | 'onChange'>;
  nodeName: string;
  /** Of the Node as last seen, which owns the mirror pods. */
  nodeUid: () => string | undefined;
  /** Whether a static pod is to have a mirror pod. */
  isMirrored: (pod: Pod) => boolean;
  log: Logger;
}

interface Write {
  /** The same for as long as the same write is needed. */
  id: string;
  /** Follows "cannot". */
  what: string;
  send(signal: AbortSignal): Promise<unknown>;
}

const BACKOFF: Backoff = { initialMs: 1000, maxMs: 60_000, jitter: 0.25 };
/** Bounds the rate of writes if something deletes each mirror pod as soon as it is made. */
const PAUSE_AFTER_WRITES_MS = 100;
const LAST_STATUSES_MS = 500;

/** Keeps a mirror pod with the newest status for each static pod, and removes this node's other mirror pods. */
export class MirrorManager {
  readonly #options: MirrorManagerOptions;
  readonly #client: KubeClient;
  readonly #statuses: StatusWriter;
  /** By UID. */
  #mirrors = new Map<string, Pod>();
  /** By write. One that succeeded waits too, until the watch shows its result. */
  #attempts = new Map<string, { count: number; retryAt: number; failure?: string }>();
  #changed = new AbortController();

  constructor(options: MirrorManagerOptions) {
    this.#options = options;
    this.#client = options.client.lane({ connections: 2, timeoutMs: 15_000 });
    this.#statuses = new StatusWriter(this.#client, options.log);
  }

  /** Works until `signal` aborts. Call it once the API server and the manifests have both listed their pods. */
  async run(signal: AbortSignal): Promise<void> {
    const wake = (): void => this.#changed.abort();
    signal.addEventListener('abort', wake, { once: true });
    const stopListening = this.#options.runner.onChange((view) => isStaticPod(view) && wake());
    const stopFollowing = this.#followMirrorPods(wake);
    try {
      while (!signal.aborted) {
        this.#changed = new AbortController();
        await this.#sync(signal);
        const retryAt = earliest([...this.#attempts.values()].map((attempt) => attempt.retryAt)) ?? Infinity;
        await sleep(retryAt - performance.now(), this.#changed.signal);
      }
    } finally {
      stopListening();
      stopFollowing();
      await this.#statuses.close(LAST_STATUSES_MS);
    }
  }

  #followMirrorPods(onChange: () => void): () => void {
    return this.#options.source.followMirrorPods({
      replace: (pods) => {
        this.#mirrors = new Map(pods.map((pod) => [pod.metadata.uid, pod]));
        this.#statuses.replace(pods);
        onChange();
      },
      put: (pod) => {
        this.#mirrors.set(pod.metadata.uid, pod);
        this.#statuses.observe(pod);
        onChange();
      },
      drop: (uid) => {
        this.#mirrors.delete(uid);
        this.#statuses.forget(uid);
        onChange();
      },
    });
  }

  async #sync(signal: AbortSignal): Promise<void> {
    const unmirrored = this.#listStaticPods();
    const writes: Write[] = [];
    for (const mirror of this.#mirrors.values()) {
      const key = `${mirror.metadata.namespace}/${mirror.metadata.name}`;
      const view = unmirrored.get(key);
      // An outdated mirror pod holds the name until it is gone.
      unmirrored.delete(key);
      // The API server sets a pod's QoS class itself, and refuses a change of it.
      if (view && isCurrent(mirror, view)) {
        this.#statuses.report(mirror.metadata.uid, { ...view.status, qosClass: undefined });
      } else {
        writes.push(this.#planDeletion(mirror, key));
      }
    }
    for (const [key, { pod }] of unmirrored) writes.push(this.#planCreation(pod, key));

    const needed = new Set(writes.map(({ id }) => id));
    this.#attempts = new Map([...this.#attempts].filter(([id]) => needed.has(id)));
    const due = writes.filter(({ id }) => (this.#attempts.get(id)?.retryAt ?? 0) <= performance.now());
    for (const write of due) await this.#attempt(write, signal);
    if (due.length > 0) await sleep(PAUSE_AFTER_WRITES_MS, signal);
  }

  /** By the namespace and name of their mirror pods. */
  #listStaticPods(): Map<string, PodView> {
    const { runner, nodeName, isMirrored } = this.#options;
    const views = runner.list().filter((view) => isStaticPod(view) && !view.dropped && isMirrored(view.pod));
    return new Map(views.map((view) => [`${view.pod.metadata.namespace}/${getMirrorName(view.pod, nodeName)}`, view]));
  }

  #planCreation(pod: Pod, key: string): Write {
    const { nodeName: name, nodeUid } = this.#options;
    return {
      id: `create ${pod.metadata.uid}`,
      what: `create the mirror pod ${key}`,
      send: async (signal) => {
        const uid = nodeUid();
        if (!uid) throw new Error('the Node is not registered');
        const path = apiPath('v1', 'pods', pod.metadata.namespace);
        return this.#client.create(path, generateMirrorPod(pod, { name, uid }), { signal });
      },
    };
  }

  #planDeletion({ metadata: { namespace, name, uid } }: Pod, key: string): Write {
    const options = { gracePeriodSeconds: 0, preconditions: { uid } };
    return {
      id: `delete ${uid}`,
      what: `delete the mirror pod ${key}`,
      send: (signal) =>
        this.#client.delete(apiPath('v1', 'pods', namespace, name), options, { signal }).catch((error: unknown) => {
          if (!hasStatus(error, 404, 409)) throw error;
        }),
    };
  }

  async #attempt(write: Write, signal: AbortSignal): Promise<void> {
    const before = this.#attempts.get(write.id);
    const count = (before?.count ?? 0) + 1;
    const failure = await write.send(signal).then(() => undefined, errorMessage);
    if (failure && failure !== before?.failure && !signal.aborted) {
      this.#options.log.warn(`cannot ${write.what}: ${failure}; it is tried again, and no running pod is affected`);
    }
    this.#attempts.set(write.id, { count, failure, retryAt: performance.now() + delayAfter(count, BACKOFF) });
  }
}

/** A mirror pod that someone has deleted, or marked as ended, is replaced. */
function isCurrent(mirror: Pod, { pod, status }: PodView): boolean {
  const endedAlone = hasFinished(mirror.status) && !hasFinished(status);
  return isMirrorOf(mirror, pod) && !mirror.metadata.deletionTimestamp && !endedAlone;
}

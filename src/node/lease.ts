import type { Logger } from 'pino';
import { createNamed } from '../kube/apply.js';
import type { KubeClient } from '../kube/client.js';
import { hasStatus, isNotFound } from '../kube/errors.js';
import { apiPath } from '../kube/paths.js';
import { delayAfter } from '../time/backoff.js';
import { sleep, sleepToNextPeriod } from '../time/timers.js';
import { ErrorTracker } from './error-tracker.js';
import { buildHolderAnnotation, computeTakeoverDelay, getHolder, type Holder, type Lease } from './lease-holder.js';
import { NodeNameRefusedError } from './name-refused.js';
import type { NodeProfile } from './profile.js';

export interface LeaseOptions {
  client: KubeClient;
  name: string;
  holder: Holder;
  settings: NodeProfile['lease'];
  /** The Node's UID, once it is known. */
  nodeUid: () => string | undefined;
  /** The API server answers again after renewals had failed. */
  onRecovery: () => void;
  log: Logger;
}

const NAMESPACE = 'kube-node-lease';
const POLL_EVERY_MS = 1000;

/** The node's heartbeat, on a timer and a connection of its own, and its claim to the name. */
export class NodeLease {
  readonly #options: LeaseOptions;
  readonly #client: KubeClient;
  readonly #path: string;
  readonly #errors: ErrorTracker;
  /** As last written; absent while another may have it. */
  #lease: Lease | undefined;
  #hasHeld = false;

  constructor(options: LeaseOptions) {
    this.#options = options;
    this.#errors = new ErrorTracker(options.log);
    this.#client = options.client.lane({ connections: 1, timeoutMs: options.settings.renewEveryMs / 2 });
    this.#path = apiPath('coordination.k8s.io/v1', 'leases', NAMESPACE, options.name);
  }

  get isHeld(): boolean {
    return this.#lease !== undefined;
  }

  /** Why the lease is not being renewed. */
  problem(): string | undefined {
    return this.#errors.problem;
  }

  /** Takes the lease, waiting for another's to run out. Fails with {@link NodeNameRefusedError} if the other renews it. */
  async take(signal: AbortSignal): Promise<void> {
    const { name, holder, settings, log } = this.#options;
    let first: { renewTime: string | undefined; at: number } | undefined;
    for (;;) {
      const lease = await this.#client.find<Lease>(this.#path, { signal });
      const waitMs = lease
        ? computeTakeoverDelay(lease, holder, this.#hasHeld, first ? performance.now() - first.at : 0)
        : 0;
      const isKubelets = lease && settings.succeedsKubelet && !this.#hasHeld && !getHolder(lease);
      if (!lease || waitMs <= 0 || isKubelets) return this.#write(lease, holder, signal);

      const other = getHolder(lease)?.who ?? `another agent (lease holder ${lease.spec.holderIdentity})`;
      const inUse = `the node name ${name} is in use by ${other}`;
      if (first && first.renewTime !== lease.spec.renewTime) {
        throw new NodeNameRefusedError(
          `${inUse}, which renews its lease; stop that agent, or choose another --node-name`,
        );
      }
      this.#errors.problem = `${inUse}; if it has stopped, its lease runs out in ${Math.ceil(waitMs / 1000)} s`;
      if (!first) log.warn(this.#errors.problem);
      first ??= { renewTime: lease.spec.renewTime, at: performance.now() };
      await sleep(Math.min(waitMs, POLL_EVERY_MS), signal);
    }
  }

  /** Renews the lease until `signal` aborts. Fails only with {@link NodeNameRefusedError}, if another has taken it and keeps it. */
  async keep(signal: AbortSignal): Promise<void> {
    const { settings, onRecovery, log } = this.#options;
    const backoff = { initialMs: 200, maxMs: settings.renewEveryMs / 2, jitter: 0.25 };
    for (let failures = 0; !signal.aborted; ) {
      await (failures > 0
        ? sleep(delayAfter(failures, backoff), signal)
        : sleepToNextPeriod(settings.renewEveryMs, signal));
      const isRenewed = await this.#errors.attempt("renew the node's lease", () => this.#renew(signal), signal);
      if (isRenewed && failures > 0) {
        log.info("the node's lease is renewed again");
        onRecovery();
      }
      failures = isRenewed ? 0 : failures + 1;
    }
  }

  /** Lets the next agent have the name at once. The lease stays fresh, so a quick restart goes unnoticed. */
  async release(signal: AbortSignal): Promise<void> {
    if (this.#lease) await this.#write(this.#lease, { ...this.#options.holder, released: true }, signal);
  }

  close(): void {
    this.#client.close();
  }

  async #renew(signal: AbortSignal): Promise<void> {
    try {
      if (this.#lease) return await this.#write(this.#lease, this.#options.holder, signal);
    } catch (error) {
      if (!hasStatus(error, 409) && !isNotFound(error)) throw error;
      this.#lease = undefined;
    }
    await this.take(signal);
  }

  /** Names the version that it replaces, so of two agents that write at once only one succeeds. */
  async #write(previous: Lease | undefined, holder: Holder, signal: AbortSignal): Promise<void> {
    const { name, settings, nodeUid } = this.#options;
    const uid = settings.ownedByNode ? nodeUid() : undefined;
    const renewTime = new Date().toISOString().replace('Z', '000Z');
    const lease = {
      apiVersion: 'coordination.k8s.io/v1',
      kind: 'Lease',
      metadata: {
        ...previous?.metadata,
        namespace: NAMESPACE,
        name,
        annotations: { ...previous?.metadata.annotations, ...buildHolderAnnotation(holder, renewTime) },
        ownerReferences: uid ? [{ apiVersion: 'v1', kind: 'Node', name, uid }] : undefined,
        managedFields: undefined,
      },
      spec: { holderIdentity: name, leaseDurationSeconds: settings.durationSeconds, renewTime },
    };
    this.#lease = await (previous
      ? this.#client.update<Lease>(this.#path, lease, { signal })
      : createNamed<Lease>(this.#client, lease, { signal }));
    this.#hasHeld = true;
    this.#errors.problem = undefined;
  }
}

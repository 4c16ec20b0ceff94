import type { KubeClient } from '../kube/client.js';
import type { Node } from '../kube/types.js';
import { delayAfter } from '../time/backoff.js';
import { sleep } from '../time/timers.js';
import { ErrorTracker } from './error-tracker.js';
import { NodeLease } from './lease.js';
import { createHolder } from './lease-holder.js';
import { NodeObject } from './node-object.js';
import type { NodeProfile } from './profile.js';
import { NODE_BACKOFF, NodeReporter, type ReporterOptions } from './reporter.js';

export interface RegistrationOptions extends ReporterOptions {
  /** The agent's own folder, which tells its restart from another agent's start. */
  stateFolder: string;
  /** Called before each try to claim the name. */
  checkCluster?: () => Promise<void>;
}

/** How long the last writes, and then the last events, may delay the agent's exit. */
const DEREGISTER_TIMEOUT_MS = 1000;
const LAST_EVENTS_MS = 250;

/** Makes this machine a node of a cluster: claims the name, and keeps the Node and its lease up to date. */
export class Registration {
  readonly #profile: NodeProfile;
  readonly #client: KubeClient;
  readonly #object: NodeObject;
  readonly #reporter: NodeReporter;
  readonly #lease: NodeLease;
  readonly #errors: ErrorTracker;
  readonly #checkCluster: RegistrationOptions['checkCluster'];

  constructor(options: RegistrationOptions) {
    const { node, log } = options;
    const client = options.client.lane({ connections: 1, timeoutMs: 10_000 });
    this.#profile = node.profile;
    this.#client = client;
    this.#object = new NodeObject(client, node);
    this.#reporter = new NodeReporter(this.#object, options);
    this.#checkCluster = options.checkCluster;
    this.#errors = new ErrorTracker(log);
    this.#lease = new NodeLease({
      client,
      name: node.name,
      holder: createHolder(options.stateFolder),
      settings: node.profile.lease,
      nodeUid: () => this.stored?.metadata.uid,
      // The control plane may have marked the node unreachable meanwhile.
      onRecovery: () => {
        this.#object.invalidate();
        this.recheck();
      },
      log,
    });
  }

  /** The Node as last seen. */
  get stored(): Node | undefined {
    return this.#object.stored;
  }

  /** Why the control plane does not hear from this node at this moment. */
  problem(): string | undefined {
    return this.#lease.problem() ?? this.#errors.problem ?? this.#reporter.problem();
  }

  /**
   * Tries until the name is this agent's and the Node is reported. Take no pod from the API server before that, or
   * two agents may run it. Fails with `NodeNameRefusedError`, or with the reason of `signal`.
   */
  async register(signal: AbortSignal): Promise<void> {
    try {
      for (let failures = 1; ; failures++) {
        if (await this.#errors.attempt('register the node', () => this.#claim(signal), signal)) return;
        await sleep(delayAfter(failures, NODE_BACKOFF), signal);
        signal.throwIfAborted();
      }
    } catch (error) {
      await this.#close();
      throw error;
    }
  }

  /** After `register`: works until `signal` aborts, then deregisters. Fails only with `NodeNameRefusedError`. */
  async keep(signal: AbortSignal): Promise<void> {
    const ending = new AbortController();
    const reporting = this.#reporter.follow(() => this.#lease.isHeld, ending.signal);
    try {
      await this.#lease.keep(signal).finally(() => {
        ending.abort();
        return reporting;
      });
      await this.#errors.attempt('deregister from the control plane', () =>
        this.#leave(AbortSignal.timeout(DEREGISTER_TIMEOUT_MS)),
      );
    } finally {
      await this.#close();
    }
  }

  /** Asks the runtime now, and reports what has changed. It is done after each of the node's measurements anyway. */
  recheck(): void {
    this.#reporter.recheck();
  }

  async #claim(signal: AbortSignal): Promise<void> {
    await this.#checkCluster?.();
    this.#object.invalidate();
    await this.#reporter.prepare(signal);
    const patch = this.#object.buildTakeoverPatch();
    await this.#lease.take(signal);
    if (patch) await this.#object.patch(patch, signal);
    await this.#reporter.report(signal);
  }

  async #leave(signal: AbortSignal): Promise<void> {
    if (!this.#lease.isHeld) return;
    const exit = (await this.#profile.onExit?.(this.#client, signal)) ?? 'leave';
    if (exit === 'delete') await this.#object.delete(signal);
    else if (exit !== 'leave') {
      await this.#reporter.report(signal, { type: 'Ready', status: false, ...exit.cordon });
      await this.#object.patch({ spec: { unschedulable: true } }, signal);
    }
    await this.#lease.release(signal);
  }

  async #close(): Promise<void> {
    await this.#reporter.close(LAST_EVENTS_MS);
    this.#lease.close();
    this.#client.close();
  }
}

import type { Logger } from 'pino';
import { messageOf } from '../errors/errors.js';
import { machineIdentity } from '../host/machine.js';
import { packageVersion } from '../host/package.js';
import type { KubeClient } from '../kube/client.js';
import { hasStatus } from '../kube/errors.js';
import { EventRecorder } from '../kube/events.js';
import { apiPath, fieldIs } from '../kube/paths.js';
import type { Node } from '../kube/types.js';
import { listAndWatch } from '../kube/watch.js';
import { type Backoff, delayAfter } from '../time/backoff.js';
import { sleep } from '../time/timers.js';
import { NameRefused, NodeLease } from './lease.js';
import { newHolder } from './lease-holder.js';
import type { LocalNode } from './local-node.js';
import { NodeObject } from './node-object.js';
import type { Condition } from './profile.js';
import { type Checkable, RuntimeHealth } from './runtime-health.js';
import type { Report } from './status.js';

export interface RegistrationOptions {
  client: KubeClient;
  node: LocalNode;
  /** What runs the pods. It throws, with the cause, while that is not up. */
  runtime: () => Checkable;
  /** How long a runtime may be silent before the node is not ready; 5 s unless given. */
  runtimePatienceMs?: number;
  /** The agent's own folder, which tells its restart from another agent's start. */
  stateFolder: string;
  /** Of the kubelet API, if that is on. */
  port?: number;
  /** False for a credential that may get the Node but not watch it. It is then read every 30 s. */
  watchNode?: boolean;
  /** False for a credential that may not write events in the namespace `default`, where a node's go. */
  nodeEvents?: boolean;
  eventComponent?: string;
  /** Called whenever this agent has created a Node, or has taken one over. */
  onRegistered?(stored: Node): void;
  log: Logger;
}

/** The Kubernetes release whose kubelet this agent follows. Tools parse the version, so Skiff's own is a suffix. */
const KUBELET_VERSION = 'v1.34.0';
const READ_EVERY_MS = 30_000;
const BACKOFF: Backoff = { initialMs: 200, maxMs: 5000, jitter: 0.25 };
const FAREWELL_MS = 1000;

/** Makes this machine a node of a cluster: claims the name, and keeps the Node and its lease true. */
export class Registration {
  readonly #options: RegistrationOptions;
  readonly #client: KubeClient;
  readonly #object: NodeObject;
  readonly #lease: NodeLease;
  readonly #health: RuntimeHealth;
  readonly #events: EventRecorder;
  readonly #identity = {
    ...machineIdentity(),
    operatingSystem: 'linux',
    kubeletVersion: `${KUBELET_VERSION}+skiff-${packageVersion()}`,
  };
  #isWatching = false;
  #readAt = 0;
  #announcedUid: string | undefined;
  #prompted = new AbortController();
  #problem: string | undefined;

  constructor(options: RegistrationOptions) {
    const { node, log } = options;
    const client = options.client.lane({ connections: 1, timeoutMs: 10_000 });
    this.#options = options;
    this.#client = client;
    this.#object = new NodeObject(client, node);
    this.#health = new RuntimeHealth(options.runtime, options.runtimePatienceMs);
    this.#events = new EventRecorder({ client, nodeName: node.name, component: options.eventComponent, log });
    this.#lease = new NodeLease({
      client,
      name: node.name,
      holder: newHolder(options.stateFolder),
      settings: node.profile.lease,
      nodeUid: () => this.#object.stored?.metadata.uid,
      // The control plane may have marked the node unreachable meanwhile.
      onRecovery: () => {
        this.#readAt = 0;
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
    return this.#lease.problem() ?? this.#problem;
  }

  /**
   * Tries until the name is this agent's and the Node is reported. Take no pod from the API server before that, or
   * two agents may run it. Fails with {@link NameRefused}, or with the reason of `signal`.
   */
  async register(signal: AbortSignal): Promise<void> {
    try {
      for (
        let failures = 1;
        !(await this.#attempt('register the node', () => this.#claim(signal), signal));
        failures++
      ) {
        await sleep(delayAfter(failures, BACKOFF), signal);
        signal.throwIfAborted();
      }
    } catch (error) {
      await this.#close();
      throw error;
    }
  }

  /** After `register`: works until `signal` aborts, then takes its leave. Fails only with {@link NameRefused}. */
  async keep(signal: AbortSignal): Promise<void> {
    const ending = new AbortController();
    const stopListening = this.#options.node.onMeasured(() => this.recheck());
    const duties = Promise.all([this.#keepReporting(ending.signal), this.#watch(ending.signal)]);
    try {
      await this.#lease.keep(signal).finally(() => {
        stopListening();
        ending.abort();
        this.recheck();
        return duties;
      });
      const farewell = AbortSignal.timeout(FAREWELL_MS);
      await this.#attempt('take leave of the control plane', () => this.#leave(farewell));
    } finally {
      await this.#close();
    }
  }

  /** Asks the runtime now, and reports what has changed. It is done after each of the node's measurements anyway. */
  recheck(): void {
    this.#prompted.abort();
  }

  async #claim(signal: AbortSignal): Promise<void> {
    await Promise.all([this.#read(signal), this.#health.check(signal)]);
    const patch = this.#object.takeOverPatch();
    await this.#lease.take(signal);
    if (patch) await this.#object.patch(patch, signal);
    await this.#report(signal);
  }

  async #keepReporting(signal: AbortSignal): Promise<void> {
    for (let failures = 0; ; ) {
      const pauseMs = failures > 0 ? delayAfter(failures, BACKOFF) : READ_EVERY_MS;
      await sleep(this.#health.problem ? Math.min(pauseMs, 1000) : pauseMs, this.#prompted.signal);
      if (signal.aborted) return;
      this.#prompted = new AbortController();
      const work = async (): Promise<void> => {
        await this.#health.check(signal);
        if (failures > 0 || (!this.#isWatching && Date.now() - this.#readAt >= READ_EVERY_MS)) await this.#read(signal);
        if (this.#lease.isHeld) await this.#report(signal);
      };
      failures = (await this.#attempt("report the node's status", work, signal)) ? 0 : failures + 1;
    }
  }

  async #watch(signal: AbortSignal): Promise<void> {
    if (this.#options.watchNode === false) return;
    const observe = (stored: Node | undefined): void => {
      this.#object.observe(stored);
      this.recheck();
    };
    const listener = {
      replace: ([stored]: Node[]) => observe(stored),
      put: (stored: Node) => this.#object.advance(stored) && this.recheck(),
      drop: ({ metadata }: Node) => metadata.uid === this.#object.stored?.metadata.uid && observe(undefined),
      connected: () => (this.#isWatching = true),
      failed: () => (this.#isWatching = false),
      // Reading will do for a credential that may not watch.
      givesUpOn: (error: unknown) => hasStatus(error, 403),
    };
    const fieldSelector = fieldIs('metadata.name', this.#options.node.name);
    await listAndWatch(this.#client, apiPath('v1', 'nodes'), listener, { fieldSelector, periodSeconds: 300, signal });
  }

  async #read(signal: AbortSignal): Promise<void> {
    await this.#object.read(signal);
    this.#readAt = Date.now();
  }

  async #report(signal: AbortSignal, ready?: Condition): Promise<void> {
    const { name, ip, profile, state } = this.#options.node;
    const { problem, version } = this.#health;
    const report: Report = {
      ...state,
      conditions: [...state.conditions, ready ?? { type: 'Ready', status: !problem, ...profile.ready(problem) }],
      addresses: [
        { type: 'InternalIP', address: ip },
        ...(profile.listsHostname ? [{ type: 'Hostname', address: name }] : []),
      ],
      nodeInfo: { ...this.#identity, ...(version && { containerRuntimeVersion: version }), ...profile.nodeInfo },
      port: this.#options.port ?? 0,
    };
    for (const changed of await this.#object.report(report, signal)) this.#announce(changed);
    const { stored } = this.#object;
    if (!stored || stored.metadata.uid === this.#announcedUid) return;
    this.#announcedUid = stored.metadata.uid;
    this.#options.onRegistered?.(stored);
  }

  #announce({ type, status, reason: cause, message }: Condition): void {
    const {
      node: { name },
      log,
    } = this.#options;
    if (type === 'Ready' && !status) log.warn(`the node is not ready: ${message}`);
    const reason = cause.replace(/^(Kubelet|Agent)/, 'Node');
    if (reason === cause || this.#options.nodeEvents === false) return;
    // kubectl finds a node's events by its name in place of its UID.
    const about = { apiVersion: 'v1', kind: 'Node', name, uid: name };
    this.#events.record(about, { type: 'Normal', reason, message: `Node ${name} status is now: ${reason}` });
  }

  async #leave(signal: AbortSignal): Promise<void> {
    if (!this.#lease.isHeld) return;
    const exit = (await this.#options.node.profile.onExit?.(this.#client, signal)) ?? 'leave';
    if (exit === 'delete') await this.#object.delete(signal);
    else if (exit !== 'leave') {
      await this.#report(signal, { type: 'Ready', status: false, ...exit.cordon });
      await this.#object.patch({ spec: { unschedulable: true } }, signal);
    }
    await this.#lease.release(signal);
  }

  async #close(): Promise<void> {
    await this.#events.close(FAREWELL_MS / 4);
    this.#lease.close();
    this.#client.close();
  }

  /** Answers whether `work` succeeded. A failure is logged once, and shows as the problem until the next success. */
  async #attempt(what: string, work: () => Promise<void>, signal?: AbortSignal): Promise<boolean> {
    try {
      await work();
      this.#problem = undefined;
      return true;
    } catch (error) {
      if (error instanceof NameRefused) throw error;
      const problem = `cannot ${what}: ${messageOf(error)}`;
      if (problem !== this.#problem && !signal?.aborted) this.#options.log.warn(problem);
      this.#problem = problem;
      return false;
    }
  }
}

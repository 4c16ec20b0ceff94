import type { Logger } from 'pino';
import { readMachineIdentity } from '../host/machine.js';
import { kubeletVersion } from '../host/package.js';
import { ARCHITECTURE } from '../images/oci/platform.js';
import type { KubeClient } from '../kube/client.js';
import { EventRecorder } from '../kube/events.js';
import type { Node } from '../kube/types.js';
import { listNodeIps } from '../pod-api/runner.js';
import { type Backoff, delayAfter } from '../time/backoff.js';
import { SyncLoop } from '../time/sync-loop.js';
import { untilAborted } from '../time/timers.js';
import { ErrorTracker } from './error-tracker.js';
import type { NodeImage } from './images.js';
import type { LocalNode } from './local-node.js';
import type { NodeObject } from './node-object.js';
import type { Condition } from './profile.js';
import { type Checkable, RuntimeHealth } from './runtime-health.js';
import type { Report } from './status.js';

export interface ReporterOptions {
  client: KubeClient;
  node: LocalNode;
  runtime: Checkable;
  /** How long a runtime may be silent before the node is not ready; 5 s unless given. */
  runtimePatienceMs?: number;
  /** Of the kubelet API, if that is on. */
  port?: number;
  /** Answers from memory; undefined while they are not known. */
  listImages?: () => NodeImage[] | undefined;
  /** False for a credential that may get the Node but not watch it. It is then read every 30 s. */
  watchNode?: boolean;
  /** False for a credential that may not write events in the namespace `default`, where a node's go. */
  nodeEvents?: boolean;
  eventComponent?: string;
  /** Called whenever this agent has created a Node, or has taken one over. */
  onRegistered?(stored: Node): void;
  log: Logger;
}

const READ_EVERY_MS = 30_000;
const ASK_FAILED_RUNTIME_EVERY_MS = 1000;
export const NODE_BACKOFF: Backoff = { initialMs: 200, maxMs: 5000, jitter: 0.25 };

/** Keeps the Node's status in step with the machine and its runtime. */
export class NodeReporter {
  readonly #object: NodeObject;
  readonly #options: ReporterOptions;
  readonly #health: RuntimeHealth;
  readonly #events: EventRecorder;
  readonly #errors: ErrorTracker;
  readonly #nodeInfo = {
    ...readMachineIdentity(),
    architecture: ARCHITECTURE,
    operatingSystem: 'linux',
    kubeletVersion: kubeletVersion(),
  };
  #announcedUid: string | undefined;
  #loop: SyncLoop | undefined;

  constructor(object: NodeObject, options: ReporterOptions) {
    const { client, node, eventComponent: component, log } = options;
    this.#object = object;
    this.#options = options;
    this.#health = new RuntimeHealth(options.runtime, options.runtimePatienceMs);
    this.#events = new EventRecorder({ client, nodeName: node.name, component, log });
    this.#errors = new ErrorTracker(log);
  }

  problem(): string | undefined {
    return this.#errors.problem;
  }

  recheck(): void {
    this.#loop?.wake();
  }

  /** Learns what a report needs: how the runtime is and, unless that is known, what the stored Node says. */
  async prepare(signal: AbortSignal): Promise<void> {
    await Promise.all([this.#health.check(signal), this.#object.readIfOlder(READ_EVERY_MS, signal)]);
    await this.#health.setPodCidrs(this.#object.stored?.spec?.podCIDRs ?? [], signal);
  }

  /** Reports after each change, while `mayWrite`, until `signal` aborts. */
  async follow(mayWrite: () => boolean, signal: AbortSignal): Promise<void> {
    const work = async (): Promise<void> => {
      await this.prepare(signal);
      if (mayWrite()) await this.report(signal);
    };
    let failures = 0;
    const loop = new SyncLoop(async () => {
      if (await this.#errors.attempt("report the node's status", work, signal)) {
        failures = 0;
        return Date.now() + (this.#health.problem ? ASK_FAILED_RUNTIME_EVERY_MS : READ_EVERY_MS);
      }
      this.#object.invalidate();
      return Date.now() + delayAfter(++failures, NODE_BACKOFF);
    });
    this.#loop = loop;
    const recheck = (): void => loop.wake();
    const stopListening = this.#options.node.onMeasured(recheck);
    const watching = this.#options.watchNode === false ? undefined : this.#object.watch(recheck, signal);
    recheck();
    await untilAborted(signal);
    stopListening();
    await Promise.all([loop.close(), watching]);
  }

  /** With `ready`, that condition stands in for what the runtime says. */
  async report(signal: AbortSignal, ready?: Condition): Promise<void> {
    const { name, profile, state } = this.#options.node;
    const { version } = this.#health;
    const problem = this.#options.node.isShuttingDown ? 'node is shutting down' : this.#health.problem;
    const report: Report = {
      ...state,
      conditions: [...state.conditions, ready ?? { type: 'Ready', status: !problem, ...profile.ready(problem) }],
      keepsAddresses: profile.keepsAddresses,
      addresses: [
        ...listNodeIps(this.#options.node).map((address) => ({ type: 'InternalIP', address })),
        ...(profile.listsHostname ? [{ type: 'Hostname', address: name }] : []),
      ],
      nodeInfo: { ...this.#nodeInfo, ...(version && { containerRuntimeVersion: version }), ...profile.nodeInfo },
      port: this.#options.port ?? 0,
      images: this.#options.listImages?.(),
    };
    for (const changed of await this.#object.report(report, signal)) this.#announce(changed);
    const { stored } = this.#object;
    if (!stored || stored.metadata.uid === this.#announcedUid) return;
    this.#announcedUid = stored.metadata.uid;
    this.#options.onRegistered?.(stored);
  }

  close(withinMs: number): Promise<void> {
    return this.#events.close(withinMs);
  }

  #announce({ type, status, reason: cause, message }: Condition): void {
    const { node, nodeEvents, log } = this.#options;
    if (type === 'Ready' && !status) log.warn(`the node is not ready: ${message}`);
    const reason = cause.replace(/^(Kubelet|Agent)/, 'Node');
    if (reason === cause || nodeEvents === false) return;
    // kubectl finds a node's events by its name in place of its UID.
    const about = { apiVersion: 'v1', kind: 'Node', name: node.name, uid: node.name };
    this.#events.record(about, { type: 'Normal', reason, message: `Node ${node.name} status is now: ${reason}` });
  }
}

import type { Logger } from 'pino';
import { errorMessage } from '../errors/errors.js';
import { sameContent } from '../kube/compare.js';
import { wholeValue } from '../kube/quantity.js';
import type { Node } from '../kube/types.js';
import type { Amounts } from '../pod-api/resources.js';
import type { NodeFacts } from '../pod-api/runner.js';
import { sleepToNextPeriod } from '../time/timers.js';
import type { Measurement } from './measure.js';
import type { Condition, NodeProfile, Resources } from './profile.js';

export interface LocalNodeOptions {
  name: string;
  ip: string;
  /** Its address of the other IP family. */
  secondaryIp?: string;
  profile: NodeProfile;
  measure(): Measurement;
  /** The number of units of each extended resource that the operator offers. */
  devices?: Amounts;
  log: Logger;
}

export interface NodeState extends Resources {
  conditions: Condition[];
}

/** Marks the extended resources that this agent advertises, so that the next one can withdraw them. */
export const DEVICES_ANNOTATION = 'skiff/devices';

const MEASURE_EVERY_MS = 10_000;

/** What this node is and has, whether or not there is a control plane to tell. */
export class LocalNode {
  readonly name: string;
  readonly ip: string;
  readonly secondaryIp?: string;
  readonly profile: NodeProfile;
  readonly #options: LocalNodeOptions;
  readonly #listeners = new Set<(measurement: Measurement, hasChanged: boolean) => void>();
  #pluginResources: Resources = { capacity: {}, allocatable: {} };
  #state: NodeState;
  #isShuttingDown = false;
  #registered: Node | undefined;
  #facts: NodeFacts | undefined;

  constructor(options: LocalNodeOptions) {
    this.name = options.name;
    this.ip = options.ip;
    this.secondaryIp = options.secondaryIp;
    this.profile = options.profile;
    this.#options = options;
    this.#state = this.#computeState(options.measure());
  }

  get state(): NodeState {
    return this.#state;
  }

  /** The number of units of each extended resource that the configuration or a device plugin offers. */
  get devices(): Amounts {
    return { ...this.#options.devices, ...this.#pluginResources.capacity };
  }

  /** The Node as the API server last showed it. */
  get registered(): Node | undefined {
    return this.#registered;
  }

  /** While the machine shuts down, the node is not ready and takes no pod. */
  get isShuttingDown(): boolean {
    return this.#isShuttingDown;
  }

  setShuttingDown(isShuttingDown: boolean): void {
    this.#isShuttingDown = isShuttingDown;
    this.#tryRefresh();
  }

  facts(): NodeFacts {
    const registered = this.#registered;
    const { allocatable, conditions } = this.#state;
    this.#facts ??= {
      name: this.name,
      ip: this.ip,
      ...(this.secondaryIp && { secondaryIp: this.secondaryIp }),
      labels: registered ? (registered.metadata.labels ?? {}) : this.profile.labels,
      taints: registered ? (registered.spec?.taints ?? []) : this.profile.taints,
      // A pod that is already bound here waits for a device that is unhealthy, or whose plugin is restarting.
      allocatable: { ...(registered && this.listAddedResources(registered)), ...allocatable, ...this.devices },
      pressures: conditions.filter(({ type, status }) => status && type.endsWith('Pressure')).map(({ type }) => type),
    };
    return this.#facts;
  }

  /** Takes up what others have put on the Node: labels, taints and extended resources. */
  observe(registered: Node): void {
    this.#registered = registered;
    this.#facts = undefined;
  }

  /** Replaces the resources of all device plugins. `allocatable` counts the healthy devices. */
  setPluginResources(resources: Resources): void {
    this.#pluginResources = resources;
    this.#tryRefresh();
  }

  /** The extended resources that an administrator has advertised by patching the Node. */
  listAddedResources({ metadata, status }: Node): Amounts {
    const withdrawn = metadata.annotations?.[DEVICES_ANNOTATION]?.split(',') ?? [];
    const added = Object.entries(status?.capacity ?? {}).filter(
      ([resource]) => resource.includes('/') && !(resource in this.#state.capacity) && !withdrawn.includes(resource),
    );
    return Object.fromEntries(added.map(([resource, quantity]) => [resource, wholeValue(quantity)]));
  }

  /** Calls `listener` after each measurement, until the returned function is called. `hasChanged` is about `state`. */
  onMeasured(listener: (measurement: Measurement, hasChanged: boolean) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  refresh(): Measurement {
    const measurement = this.#options.measure();
    const state = this.#computeState(measurement);
    const hasChanged = !sameContent(state, this.#state);
    if (hasChanged) {
      this.#logChanges(state);
      this.#state = state;
      this.#facts = undefined;
    }
    for (const listener of this.#listeners) listener(measurement, hasChanged);
    return measurement;
  }

  /** Measures every ten seconds, until `signal` aborts. */
  async follow(signal: AbortSignal): Promise<void> {
    const pause = (): Promise<void> => sleepToNextPeriod(MEASURE_EVERY_MS, signal);
    for (await pause(); !signal.aborted; await pause()) this.#tryRefresh();
  }

  #tryRefresh(): void {
    try {
      this.refresh();
    } catch (error) {
      this.#options.log.warn(`cannot measure the node, so its last figures are kept: ${errorMessage(error)}`);
    }
  }

  #computeState(measurement: Measurement): NodeState {
    const { capacity, allocatable } = this.profile.resources(measurement);
    return {
      capacity: { ...capacity, ...this.devices },
      allocatable: { ...allocatable, ...this.#options.devices, ...this.#pluginResources.allocatable },
      conditions: this.profile.conditions(measurement),
    };
  }

  #logChanges({ conditions }: NodeState): void {
    for (const { type, status, message } of conditions) {
      if (this.#state.conditions.some((earlier) => earlier.type === type && earlier.status === status)) continue;
      this.#options.log[status ? 'warn' : 'info'](`${type} is now ${status}: ${message}`);
    }
  }
}

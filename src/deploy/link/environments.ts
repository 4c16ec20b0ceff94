import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { errorMessage, UserError } from '../../errors/errors.js';
import { Semaphore } from '../../time/semaphore.js';
import type { ReleaseName } from '../helm/request.js';
import { toCollection } from '../kinds.js';
import { LABEL } from '../labels.js';
import type { Manifest } from '../manifest.js';
import { getCluster, type Link } from './context.js';
import {
  CREATED_FOR,
  checkNamespace,
  type Environment,
  type EnvironmentOptions,
  type EnvironmentSpec,
  startEnvironment,
} from './environment.js';

export interface EnvironmentsOptions extends Omit<EnvironmentOptions, 'syncs'> {
  /** Deleting an environment leaves its namespace. */
  keepNamespaces: boolean;
  /** Called when one has been added or removed. */
  onChange(): void;
}

/** The environments that the platform has named. They go on syncing while the link is down. */
export class Environments {
  readonly #link: Link;
  readonly #options: EnvironmentsOptions;
  readonly #running = new Map<string, Environment>();
  /** Commands run side by side, but these must take effect in the order in which they came. */
  readonly #changes = new Semaphore(1);
  readonly #syncs = new Semaphore(1);

  constructor(link: Link, options: EnvironmentsOptions) {
    this.#link = link;
    this.#options = options;
  }

  get all(): Environment[] {
    return [...this.#running.values()];
  }

  /** Runs exactly these. Nothing is deleted for one that is no longer named, and a bad one stops no other. */
  replace(specs: EnvironmentSpec[], concurrentSyncs: number): Promise<void> {
    return this.#changes.take(async () => {
      this.#syncs.resize(concurrentSyncs);
      const unwanted = this.all.filter(({ spec }) => !specs.some((wanted) => isDeepStrictEqual(wanted, spec)));
      for (const { spec } of unwanted) await this.#stop(spec.namespace);
      const failures: string[] = [];
      for (const spec of specs) {
        if (this.#running.has(spec.namespace)) continue;
        await this.#start(spec).catch((error) => failures.push(`env ${spec.namespace}: ${errorMessage(error)}`));
      }
      if (failures.length > 0) throw new UserError(failures.join('; '));
    });
  }

  create(spec: EnvironmentSpec): Promise<void> {
    return this.#changes.take(async () => {
      const { deployer, namespace: own, restricted } = getCluster(this.#link);
      const namespace = checkNamespace(spec.namespace);
      const mayExist = restricted || namespace === own || namespace === 'choerodon';
      if (!mayExist && (await deployer.find(toCollection('Namespace'), namespace))) {
        throw new UserError(`env ${namespace} already exist`);
      }
      await this.#stop(namespace);
      await this.#start(spec);
    });
  }

  /** Stops an environment, uninstalls its releases and deletes its namespace. An adopted one stays, with others' releases. */
  async delete(namespace: string): Promise<void> {
    const { deployer, releases, namespace: own, restricted } = getCluster(this.#link);
    const existed = await this.#changes.take(async () => {
      const wasRunning = await this.#stop(namespace);
      await rm(this.#getFolder(namespace), { recursive: true, force: true });
      return wasRunning;
    });
    // The platform may not empty the agent's own namespace, or one that is not an environment.
    if (!existed || namespace === own) return;
    const warn = (error: unknown): undefined => {
      this.#link.log.warn({ namespace }, `cannot clean up: ${errorMessage(error)}`);
    };
    const live = restricted ? undefined : await deployer.find(toCollection('Namespace'), namespace).catch(warn);
    const created = live?.metadata.annotations?.[CREATED_FOR] === this.#link.clusterId ? live : undefined;
    const uninstall = async (name: ReleaseName): Promise<void> => {
      const isStamped = (object: Manifest): boolean => object.metadata?.labels?.[LABEL.release] !== undefined;
      if (created || (await releases.listObjects(name)).some(isStamped)) await releases.uninstall(name);
    };
    for (const releaseName of (await releases.listNames(namespace).catch(warn)) ?? []) {
      await uninstall({ namespace, releaseName }).catch(warn);
    }
    if (!created || this.#options.keepNamespaces) return;
    await deployer.delete(toCollection('Namespace'), namespace, created.metadata.uid).catch(warn);
  }

  /** Fetches an environment's repository now. */
  async refresh(namespace: string): Promise<void> {
    const environment = await this.#changes.take(async () => this.#running.get(namespace));
    if (!environment) throw new UserError('cluster env not init');
    await environment.follower.refresh();
  }

  close(): Promise<void> {
    return this.replace([], 1);
  }

  async #start(spec: EnvironmentSpec): Promise<void> {
    const { namespace } = spec;
    const options = { ...this.#options, folder: this.#getFolder(namespace), syncs: this.#syncs };
    this.#running.set(namespace, await startEnvironment(this.#link, spec, options));
    this.#options.onChange();
  }

  async #stop(namespace: string): Promise<boolean> {
    const environment = this.#running.get(namespace);
    if (!environment) return false;
    this.#running.delete(namespace);
    this.#options.onChange();
    await environment.stop();
    return true;
  }

  #getFolder(namespace: string): string {
    return join(this.#options.folder, checkNamespace(namespace));
  }
}

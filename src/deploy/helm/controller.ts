import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { hasStatus } from '../../kube/errors.js';
import { delayAfter } from '../../time/backoff.js';
import { sleep } from '../../time/timers.js';
import type { Deployer } from '../deployer.js';
import { toCollection } from '../kinds.js';
import { addAnnotations, getApiGroup, type Manifest } from '../manifest.js';
import { watchChanges } from '../watch-changes.js';
import { WorkQueue } from '../work-queue.js';
import { ChartUnavailable } from './helm.js';
import { ReleasePending } from './pending.js';
import type { Deployment, Releases } from './releases.js';
import type { ReleaseName, ReleaseRequest } from './request.js';
import { installDefinition, isDefinitionTerminating, parseSpec, toReleaseRequest } from './resource.js';

/** Carries out what the objects of one namespace ask for. The link's also tells the platform. */
export interface Operator {
  accepts(object: Manifest): boolean;
  /** To install a release that is deployed is to do nothing. One whose install was cut short is upgraded. */
  deploy(request: ReleaseRequest, mode: Deployment['mode']): Promise<void>;
  uninstall(name: ReleaseName): Promise<void>;
}

export interface ControllerOptions {
  deployer: Deployer;
  releases: Releases;
  /** Installs no definition. */
  restricted: boolean;
  concurrency: number;
  log: Logger;
}

/** Asks for one operation, and is removed when that has ended, however it ended. */
const OPERATE = 'choerodon.io/C7NHelmRelease-operate';
/** Holds an operation that could not begin. The next full sync from git asks for it again. */
const RETRY = 'skiff/retry-operation';
const MODES = new Map<string | undefined, Deployment['mode']>([
  ['INSTALL', 'install'],
  ['UPGRADE', 'upgrade'],
  ['CROSS-UPGRADE', 'replace'],
]);
const BACKOFF = { initialMs: 250, maxMs: 30_000, jitter: 0.25 };

/** Installs, upgrades and uninstalls releases as C7NHelmRelease objects say. */
export class ReleaseController {
  readonly #options: ControllerOptions;
  readonly #queue: WorkQueue;
  readonly #watches = new Map<string, AbortController>();
  readonly #operators = new Map<string, Operator>();
  /** Why each release's last operation failed. */
  readonly #failures = new Map<string, string>();
  readonly #closing = new AbortController();

  constructor(options: ControllerOptions) {
    this.#options = options;
    this.#queue = new WorkQueue(options.concurrency, (error, key) => {
      if (options.deployer.signal.aborted) return;
      this.#failures.set(key, `release ${key}: ${errorMessage(error)}`);
      options.log.warn(this.#failures.get(key));
    });
  }

  /** Starts to watch a namespace, unless it is watched already. */
  follow(namespace: string, operator?: Operator): void {
    const { deployer, log } = this.#options;
    if (operator) this.#operators.set(namespace, operator);
    if (this.#watches.has(namespace)) return;
    const watch = new AbortController();
    this.#watches.set(namespace, watch);
    const enqueue = (object: Manifest, wasDeleted: boolean): void => {
      // Chosen now: once the namespace is left, waiting work would fall to an operator that checks no permission.
      const responsible = this.#getOperator(namespace);
      if (!responsible.accepts(object)) return;
      const { name } = object.metadata;
      this.#queue.add(`${namespace}/${name}`, () => this.#reconcile(responsible, namespace, name, wasDeleted));
    };
    void watchChanges(deployer, toCollection('C7NHelmRelease', namespace), {
      changed(object): void {
        if (object.metadata.annotations?.[OPERATE]) enqueue(object, false);
      },
      deleted: (object) => enqueue(object, true),
      signal: watch.signal,
      log,
    });
  }

  leave(namespace: string): void {
    this.#watches.get(namespace)?.abort();
    this.#watches.delete(namespace);
    this.#operators.delete(namespace);
  }

  problem(): string | undefined {
    return this.#failures.values().next().value;
  }

  async close(): Promise<void> {
    this.#closing.abort();
    for (const namespace of this.#watches.keys()) this.leave(namespace);
    await this.#queue.close();
  }

  handles({ apiVersion, kind }: Manifest): boolean {
    return kind === 'C7NHelmRelease' && getApiGroup(apiVersion) === 'choerodon.io';
  }

  async installDefinition(): Promise<void> {
    if (!this.#options.restricted) await installDefinition(this.#options.deployer);
  }

  /** Annotates an object that is about to be applied with the operation that it needs. */
  async prepare(object: Manifest): Promise<void> {
    const { name, namespace = '' } = object.metadata;
    const live = await this.#options.deployer.find(toCollection('C7NHelmRelease', namespace), name);
    const operation = chooseOperation(object, live);
    if (operation) addAnnotations(object, { [OPERATE]: operation });
    // If the operation ends meanwhile, the apply fails, rather than ask for it a second time.
    if (live?.metadata.annotations?.[OPERATE]) object.metadata.resourceVersion = live.metadata.resourceVersion;
    this.follow(namespace);
  }

  /** Refuses if that would delete a claim or a volume. */
  async uninstall({ metadata: { name, namespace = '' } }: Manifest): Promise<void> {
    await this.#options.releases.requireStorageKept(
      { namespace, releaseName: name },
      'restore the release in git and upgrade it once, or, to let it go, delete the C7NHelmRelease with kubectl',
    );
    await this.#uninstall(this.#getOperator(namespace), namespace, name);
  }

  async #uninstall(operator: Operator, namespace: string, name: string): Promise<void> {
    await operator.uninstall({ namespace, releaseName: name });
    this.#failures.delete(`${namespace}/${name}`);
  }

  async #reconcile(operator: Operator, namespace: string, name: string, wasDeleted: boolean): Promise<void> {
    const { deployer, log } = this.#options;
    if (wasDeleted && (await this.#retryInOutage(() => isDefinitionTerminating(deployer)))) return;
    const collection = toCollection('C7NHelmRelease', namespace);
    const object = await this.#retryInOutage(() => deployer.find(collection, name));
    if (!object) return this.#uninstall(operator, namespace, name);

    const operation = object.metadata.annotations?.[OPERATE];
    const mode = MODES.get(operation);
    if (!mode) return;
    let retry: string | undefined;
    try {
      await operator.deploy(toReleaseRequest(object), mode);
      this.#failures.delete(`${namespace}/${name}`);
      log.info({ namespace, operation }, `release ${name} is deployed`);
    } catch (error) {
      if (error instanceof ChartUnavailable || error instanceof ReleasePending) retry = operation;
      throw error;
    } finally {
      await this.#retryInOutage(() => this.#finish(object, retry));
    }
  }

  /** Takes the request off an object, unless its spec has changed since: then it is a new request. */
  async #finish({ metadata: { name, namespace, generation } }: Manifest, retry: string | undefined): Promise<void> {
    const { deployer } = this.#options;
    const collection = toCollection('C7NHelmRelease', namespace);
    for (;;) {
      const live = await deployer.find(collection, name);
      if (!live || live.metadata.generation !== generation) return;
      const annotations = { [OPERATE]: null, [RETRY]: retry ?? null };
      const patch = { metadata: { resourceVersion: live.metadata.resourceVersion, annotations } };
      try {
        return await deployer.client.patch(await deployer.resolvePath(collection, name), 'merge', patch);
      } catch (error) {
        if (!hasStatus(error, 404, 409)) throw error;
      }
    }
  }

  /** The watch reports each change once, so work that an outage ended would wait for the agent's next start. */
  async #retryInOutage<T>(call: () => Promise<T>): Promise<T> {
    const { signal } = this.#closing;
    for (let failures = 1; ; failures += 1) {
      try {
        return await call();
      } catch (error) {
        if (signal.aborted || !hasStatus(error, 0, 429, 502, 503, 504)) throw error;
        await sleep(delayAfter(failures, BACKOFF), signal);
      }
    }
  }

  #getOperator(namespace: string): Operator {
    return this.#operators.get(namespace) ?? createDefaultOperator(this.#options.releases);
  }
}

/** The operation that takes the release of `live` to `wanted`, counting one that is still to be done. */
function chooseOperation(wanted: Manifest, live: Manifest | undefined): string | undefined {
  const spec = parseSpec(wanted);
  if (!live) return 'INSTALL';
  const { [OPERATE]: asked, [RETRY]: retry } = live.metadata.annotations ?? {};
  const pending = asked ?? retry;
  const present = parseSpec(live);
  if (isDeepStrictEqual(spec, present)) return pending;
  return spec.chartName !== present.chartName || pending === 'CROSS-UPGRADE' ? 'CROSS-UPGRADE' : 'UPGRADE';
}

function createDefaultOperator(releases: Releases): Operator {
  return {
    accepts: () => true,
    async deploy(request, mode): Promise<void> {
      const present = mode === 'install' ? await releases.find(request) : undefined;
      if (present?.info.status !== 'deployed') await releases.deploy(request, { mode: present ? 'upgrade' : mode });
    },
    async uninstall(name): Promise<void> {
      await releases.uninstall(name);
    },
  };
}

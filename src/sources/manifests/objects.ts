import { withCause } from '../../errors/causes.js';
import type { Layout } from '../../host/layout.js';
import type { ConfigMap, PersistentVolumeClaim, Pod, Secret, Service } from '../../kube/types.js';
import { ConfigError } from '../../pod-api/plugin.js';
import type { ServiceNetwork } from '../../pod-api/services.js';
import type { PodObjects } from '../../pod-api/source.js';
import type { StatefulSet } from '../workloads/workload.js';
import { ClaimStore } from './claims.js';
import { type Declared, getObjectKey } from './declared.js';

const NO_NETWORK = { message: 'this runtime gives pods no network of their own' };

interface Reader {
  keys: Set<string>;
  onChange: () => void;
}

export interface LocalObjectsOptions {
  layout: Layout;
  network?: ServiceNetwork;
}

/** What some manifests declare besides pods and workloads: it is there for their pods to use. */
export class LocalObjects {
  /** Why Services are not served, each with its place. */
  serviceFaults: string[] = [];
  readonly #name: string;
  readonly #claims: ClaimStore;
  readonly #network: ServiceNetwork | undefined;
  readonly #readers = new Set<Reader>();
  #objects = new Map<string, Declared | Error>();
  #served: Service[] = [];
  #servedDigests = '';

  /** `name` tells these Services from those of other manifests. */
  constructor(name: string, { layout, network }: LocalObjectsOptions) {
    this.#name = name;
    this.#claims = new ClaimStore(layout.claims);
    this.#network = network;
  }

  /** An error stands for an object that exists but cannot be read at the moment. */
  replace(objects: Map<string, Declared | Error>): void {
    const before = this.#objects;
    this.#objects = objects;
    const hasChanged = (key: string): boolean => getVersion(before.get(key)) !== getVersion(objects.get(key));
    for (const { keys, onChange } of this.#readers) if ([...keys].some(hasChanged)) onChange();
  }

  /** With their Endpoints. */
  listServices(): Declared[] {
    return [...this.#list('Service'), ...this.#list('Endpoints')];
  }

  /** Has the Services served, unless they already are. Call it before their pods start. */
  async serve(): Promise<void> {
    const [services, endpoints] = [this.#list('Service'), this.#list('Endpoints')];
    const digests = this.listServices()
      .map(({ digest }) => digest)
      .join();
    if (digests === this.#servedDigests && this.serviceFaults.length === 0) return;
    const served = await this.#network?.setServices(
      this.#name,
      services.map(({ object }) => object),
      endpoints.map(({ object }) => object),
    );
    this.#served = served?.services ?? [];
    this.#servedDigests = digests;
    this.serviceFaults = services.flatMap(({ place, key, object: { metadata } }) => {
      const faults = served?.faults.filter(
        ({ name, namespace }) => name === metadata.name && namespace === metadata.namespace,
      );
      return (faults ?? [NO_NETWORK]).map(({ message }) => `${place}: ${key} cannot be served: ${message}`);
    });
  }

  openObjects(pod: Pod, onChange: () => void): PodObjects {
    const reader = { keys: new Set<string>(), onChange };
    this.#readers.add(reader);
    const read = async <T>(kind: string, name: string): Promise<T | undefined> => {
      const key = getObjectKey(kind, pod.metadata.namespace, name);
      reader.keys.add(key);
      const found = this.#objects.get(key);
      if (found instanceof Error) throw found;
      return found?.object as T | undefined;
    };
    const findTemplate = async (claimName: string): Promise<PersistentVolumeClaim | undefined> => {
      const [owner] = pod.metadata.ownerReferences ?? [];
      const set = owner?.kind === 'StatefulSet' ? await read<StatefulSet>(owner.kind, owner.name) : undefined;
      return set?.spec.volumeClaimTemplates?.find(
        ({ metadata }) => `${metadata.name}-${pod.metadata.name}` === claimName,
      );
    };
    const refuse = (what: string): Promise<never> =>
      Promise.reject(
        withCause(
          new ConfigError(`${what} needs a control plane, and this pod comes from a file`),
          'needs-control-plane',
        ),
      );
    return {
      configMap: (name) => read<ConfigMap>('ConfigMap', name),
      secret: (name) => read<Secret>('Secret', name),
      claimedVolume: async (name) => {
        const claim = (await read<PersistentVolumeClaim>('PersistentVolumeClaim', name)) ?? (await findTemplate(name));
        // A volume that cannot be read might be the claim's, so no empty folder may be made in its place.
        for (const [key, found] of this.#objects)
          if (found instanceof Error && key.startsWith('PersistentVolume ')) throw found;
        const volumes = this.#list('PersistentVolume').map(({ object }) => object);
        return this.#claims.bind({ namespace: pod.metadata.namespace, name }, claim?.spec, volumes);
      },
      token: () => refuse("a service account's token"),
      runtimeHandler: (name) => refuse(`the RuntimeClass ${name}`),
      services: async () => this.#served.filter(({ metadata }) => metadata.namespace === pod.metadata.namespace),
      close: () => this.#readers.delete(reader),
    };
  }

  #list<Kind extends Declared['kind']>(kind: Kind): Extract<Declared, { kind: Kind }>[] {
    return [...this.#objects.values()].filter(
      (it): it is Extract<Declared, { kind: Kind }> => !(it instanceof Error) && it.kind === kind,
    );
  }
}

function getVersion(found: Declared | Error | undefined): string | undefined {
  return found instanceof Error ? found.message : found?.digest;
}

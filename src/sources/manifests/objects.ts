import { withCause } from '../../errors/causes.js';
import type { ConfigMap, Pod, Secret } from '../../kube/types.js';
import { ConfigError } from '../../pod-api/plugin.js';
import type { PodObjects } from '../../pod-api/source.js';
import { type Declared, getObjectKey } from './declared.js';

interface Reader {
  keys: Set<string>;
  onChange: () => void;
}

/** The ConfigMaps and Secrets of some manifests, for pods to read. */
export class LocalObjects {
  #objects = new Map<string, Declared | Error>();
  readonly #readers = new Set<Reader>();

  /** An error stands for an object that exists but cannot be read at the moment. */
  replace(objects: Map<string, Declared | Error>): void {
    const before = this.#objects;
    this.#objects = objects;
    const hasChanged = (key: string): boolean => getVersion(before.get(key)) !== getVersion(objects.get(key));
    for (const { keys, onChange } of this.#readers) if ([...keys].some(hasChanged)) onChange();
  }

  viewFor(pod: Pod, onChange: () => void): PodObjects {
    const reader = { keys: new Set<string>(), onChange };
    this.#readers.add(reader);
    const read = async <T>(kind: string, name: string): Promise<T | undefined> => {
      const key = getObjectKey(kind, pod.metadata.namespace, name);
      reader.keys.add(key);
      const found = this.#objects.get(key);
      if (found instanceof Error) throw found;
      return found?.object as T | undefined;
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
      claimedVolume: (name) => refuse(`the volume claim ${name}`),
      token: () => refuse("a service account's token"),
      runtimeHandler: (name) => refuse(`the RuntimeClass ${name}`),
      services: async () => [],
      close: () => this.#readers.delete(reader),
    };
  }
}

function getVersion(found: Declared | Error | undefined): string | undefined {
  return found instanceof Error ? found.message : found?.digest;
}

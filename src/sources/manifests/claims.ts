// With no control plane, a claim is a folder that lasts until it is deleted by name.
import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { selectsLabels } from '../../admission/selectors.js';
import { listIfPresent, publishFile, readIfPresent } from '../../host/files.js';
import { removeTree } from '../../host/mounts.js';
import { parseQuantity } from '../../kube/quantity.js';
import type { PersistentVolume, PersistentVolumeClaim } from '../../kube/types.js';
import { makeTopFolder, TOP_MODE } from '../../pods/volumes/empty-dir.js';

export interface ClaimName {
  namespace: string;
  name: string;
}

/** It has a folder of its own, or is bound to the PersistentVolume of a manifest. */
export type StoredClaim = ClaimName & ({ path: string } | { volume: string });

export type ClaimSpec = NonNullable<PersistentVolumeClaim['spec']>;

export class ClaimStore {
  readonly #folder: string;
  /** The names of volumes by `NAMESPACE/NAME`, so that a claim keeps its data whatever manifests are added later. */
  readonly #bindingsFile: string;

  constructor(folder: string) {
    this.#folder = folder;
    this.#bindingsFile = join(folder, '.volumes.json');
  }

  list(): StoredClaim[] {
    const listVisible = (folder: string): string[] => listIfPresent(folder).filter((name) => !name.startsWith('.'));
    const folders = listVisible(this.#folder).flatMap((namespace) =>
      listVisible(join(this.#folder, namespace)).map((name) => ({
        namespace,
        name,
        path: this.#getPath({ namespace, name }),
      })),
    );
    const bound = Object.entries(this.#readBindings()).map(([key, volume]) => {
      const [namespace = '', name = ''] = key.split('/');
      return { namespace, name, volume };
    });
    return [...folders, ...bound];
  }

  /**
   * The claim's volume. On first use it gets the best of `volumes` that suit it, or else a new folder. Undefined if
   * it was never used and no manifest gives its `spec`.
   */
  bind(claim: ClaimName, spec: ClaimSpec | undefined, volumes: PersistentVolume[]): PersistentVolume | undefined {
    const key = `${claim.namespace}/${claim.name}`;
    const path = this.#getPath(claim);
    const bindings = this.#readBindings();
    const holders = new Map(Object.entries(bindings).map(([holder, name]) => [name, holder]));
    const findFree = (wanted: ClaimSpec): string | undefined =>
      volumes.filter((it) => !holders.has(it.metadata.name) && suits(it, claim, wanted)).sort(compareFit)[0]?.metadata
        .name;
    const bound = spec?.volumeName ?? bindings[key] ?? (spec && !existsSync(path) ? findFree(spec) : undefined);

    if (bound === undefined) {
      if (!spec && !existsSync(path)) return undefined;
      makeTopFolder(path, TOP_MODE.disk, undefined);
      return { metadata: { name: claim.name }, spec: { local: { path } } };
    }
    const volume = volumes.find(({ metadata }) => metadata.name === bound);
    if (!volume) {
      const remedy = spec?.volumeName ? 'remove its volumeName' : `run "agent claims rm ${key}"`;
      throw new Error(
        `claim ${key} is bound to the PersistentVolume ${bound}; add that to the manifests, or ${remedy}`,
      );
    }
    if (bindings[key] === bound) return volume;
    const holder = holders.get(bound);
    if (holder) {
      throw new Error(
        `claim ${key} names the PersistentVolume ${bound}, which is bound to claim ${holder}; ` +
          `use that claim, or free the volume with "agent claims rm ${holder}"`,
      );
    }
    this.#writeBindings({ ...bindings, [key]: bound });
    return volume;
  }

  /** Deletes the claim's folder. A PersistentVolume's data is left alone. */
  async remove(claim: StoredClaim): Promise<void> {
    if ('path' in claim) return removeTree(claim.path);
    const { [`${claim.namespace}/${claim.name}`]: _, ...others } = this.#readBindings();
    this.#writeBindings(others);
  }

  #getPath({ namespace, name }: ClaimName): string {
    return join(this.#folder, namespace, name);
  }

  #readBindings(): Record<string, string> {
    return JSON.parse(readIfPresent(this.#bindingsFile) ?? '{}');
  }

  #writeBindings(bindings: Record<string, string>): void {
    mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
    publishFile(this.#bindingsFile, JSON.stringify(bindings), { durable: true });
  }
}

/** As in a cluster, a volume that is reserved for the claim comes first, and then the smallest. */
function compareFit(a: PersistentVolume, b: PersistentVolume): number {
  return Number(!a.spec?.claimRef) - Number(!b.spec?.claimRef) || getCapacity(a) - getCapacity(b);
}

function getCapacity({ spec }: PersistentVolume): number {
  return parseQuantity(spec?.capacity?.storage ?? 0);
}

function suits(volume: PersistentVolume, claim: ClaimName, wanted: ClaimSpec): boolean {
  const { claimRef, storageClassName = '', accessModes = [] } = volume.spec ?? {};
  if (claimRef) return claimRef.name === claim.name && claimRef.namespace === claim.namespace;
  return (
    storageClassName === (wanted.storageClassName ?? '') &&
    getCapacity(volume) >= parseQuantity(wanted.resources?.requests?.storage ?? 0) &&
    (wanted.accessModes ?? []).every((mode) => accessModes.includes(mode)) &&
    selectsLabels(wanted.selector ?? {}, volume.metadata.labels)
  );
}

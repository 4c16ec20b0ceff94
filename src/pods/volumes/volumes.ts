import { join } from 'node:path';
import { isRoot } from '../../host/user-namespace.js';
import type { Volume } from '../../kube/types.js';
import type { PodFacts } from '../../pod-api/downward.js';
import { allContainers } from '../../pod-api/pod.js';
import { earliest } from '../../time/timers.js';
import { setUpClaim } from './claim.js';
import { setUpDiskEmptyDir, setUpMemoryEmptyDir } from './empty-dir.js';
import { getPath, prepareHostPath } from './host-path.js';
import { asProjected, mountFault, ProjectedVolume } from './projected.js';
import type { ReadyVolume, SetUpVolume, VolumeSources } from './volume.js';

/** One pod's volumes. As with kubelet, one that no container mounts is not made, and holds nothing up. */
export class PodVolumes {
  readonly #sources: VolumeSources;
  readonly #setUps = new Map<string, SetUpVolume>();
  readonly #ready = new Map<string, ReadyVolume>();

  constructor(sources: VolumeSources) {
    this.#sources = sources;
  }

  /** Sets up all side by side, so that one's fault keeps no other stale. Resolves with the time to call again, if any. */
  async sync(facts: PodFacts): Promise<number | undefined> {
    const { spec } = facts.pod;
    if (!spec.volumes?.length) return undefined;
    if (this.#setUps.size === 0 && spec.securityContext?.fsGroup !== undefined && !isRoot()) this.#reportFsGroup();
    const mounted = new Set(
      allContainers(spec).flatMap(({ volumeMounts = [] }) => volumeMounts.map(({ name }) => name)),
    );
    const due = spec.volumes.filter(({ name }) => mounted.has(name) && this.#mayChange(name));
    const faults = (await Promise.all(due.map((volume) => this.#setUp(volume, facts)))).flatMap((fault) => fault ?? []);
    if (faults.length > 0) throw new Error(faults.map(({ message }) => message).join('; '), { cause: faults[0] });
    return earliest([...this.#ready.values()].map(({ renewAt }) => renewAt));
  }

  find(name: string): ReadyVolume | undefined {
    return this.#ready.get(name);
  }

  /** Throws if the policy keeps that part of a volume from the pod. */
  checkAccess(name: string, subPath: string): void {
    const volume = this.#ready.get(name);
    if (volume?.fromHost) this.#sources.guard.check(name, join(getPath(volume), subPath));
  }

  /** For when their files are being removed. */
  forget(): void {
    this.#setUps.clear();
    this.#ready.clear();
  }

  #reportFsGroup(): void {
    const message =
      'Without root, volumes cannot be given to fsGroup. The files that the node writes are readable by all.';
    this.#sources.record({ type: 'Warning', reason: 'NotEnforced', message });
  }

  #mayChange(name: string): boolean {
    const ready = this.#ready.get(name);
    return !ready || ready.projected === true;
  }

  /** Resolves with the fault, if there is one. */
  async #setUp(volume: Volume, facts: PodFacts): Promise<Error | undefined> {
    try {
      const setUp = this.#setUps.get(volume.name) ?? selectSetUp(volume, this.#sources);
      this.#setUps.set(volume.name, setUp);
      this.#ready.set(volume.name, await setUp(facts));
      return undefined;
    } catch (error) {
      return new Error(mountFault(volume.name, error), { cause: error });
    }
  }
}

/** Admission has refused the other types, and a volume with none is an emptyDir. */
function selectSetUp(volume: Volume, sources: VolumeSources): SetUpVolume {
  const { name, emptyDir, hostPath, persistentVolumeClaim } = volume;
  const projection = asProjected(volume);
  if (projection) {
    const projected = new ProjectedVolume(volume, projection, sources);
    return (facts) => projected.setUp(facts);
  }
  if (hostPath) return () => ({ ...prepareHostPath(hostPath, sources), readOnly: false, fromHost: true });
  if (persistentVolumeClaim) return (facts) => setUpClaim(name, persistentVolumeClaim, facts, sources);
  if (emptyDir?.medium === 'Memory') return (facts) => setUpMemoryEmptyDir(name, emptyDir.sizeLimit, facts, sources);
  return (facts) => setUpDiskEmptyDir(name, facts, sources);
}

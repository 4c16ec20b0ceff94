// ConfigMap, Secret, downward API and projected volumes: folders that the agent fills and keeps up to date.

import { join } from 'node:path';
import type { IProjectedVolumeSource } from 'kubernetes-models/v1';
import { errorMessage } from '../../errors/errors.js';
import type { Volume } from '../../kube/types.js';
import type { PodFacts } from '../../pod-api/downward.js';
import { earliest } from '../../time/timers.js';
import { hasFiles, writeAtomically } from './atomic-writer.js';
import { ensureTmpfs, makeTopFolder, TOP_MODE } from './empty-dir.js';
import { getVolumeParent } from './folders.js';
import { createProjectionReader, type ReadProjection } from './projections.js';
import type { ReadyVolume, VolumeSources } from './volume.js';

const DEFAULT_FILE_MODE = 0o644;
const RETRY_MS = 10_000;

/** Each of the simpler volume types is a projected volume with one source. */
export function asProjected({ configMap, secret, downwardAPI, projected }: Volume): IProjectedVolumeSource | undefined {
  if (configMap) return { defaultMode: configMap.defaultMode, sources: [{ configMap }] };
  if (secret) return { defaultMode: secret.defaultMode, sources: [{ secret: { ...secret, name: secret.secretName } }] };
  if (downwardAPI) return { defaultMode: downwardAPI.defaultMode, sources: [{ downwardAPI }] };
  return projected;
}

export class ProjectedVolume {
  readonly #name: string;
  readonly #parent: string;
  readonly #medium: keyof typeof TOP_MODE;
  readonly #sources: VolumeSources;
  readonly #readers: ReadProjection[];
  #written: unknown[] | undefined;
  #reportedFault: string | undefined;

  constructor(volume: Volume, spec: IProjectedVolumeSource, sources: VolumeSources) {
    this.#name = volume.name;
    this.#parent = getVolumeParent(sources.layout, sources.uid, volume);
    this.#medium = volume.configMap ? 'disk' : 'memory';
    this.#sources = sources;
    const mode = spec.defaultMode ?? DEFAULT_FILE_MODE;
    this.#readers = (spec.sources ?? []).map((source) => createProjectionReader(source, mode, sources.objects));
  }

  /** Once it has files, a source that is deleted or out of reach leaves them as they are, and containers still start. */
  async setUp(facts: PodFacts): Promise<ReadyVolume> {
    const hostPath = await this.#prepareFolder(facts);
    const ready = {
      hostPath,
      readOnly: true,
      projected: true,
      ...(this.#sources.layout.asKubelet && { bindsSubPaths: true }),
    };
    try {
      const renewAt = await this.#update(hostPath, facts);
      this.#reportedFault = undefined;
      return { ...ready, renewAt };
    } catch (error) {
      if (!hasFiles(hostPath)) throw error;
      this.#report(describeMountFailure(this.#name, error));
      return { ...ready, renewAt: Date.now() + RETRY_MS };
    }
  }

  /** In kubelet's place, each volume in memory is a tmpfs of its own. Elsewhere all pods share one. */
  async #prepareFolder(facts: PodFacts): Promise<string> {
    const { layout, memory, uid } = this.#sources;
    const path = join(this.#parent, this.#name);
    if (this.#medium === 'disk') return path;
    if (!layout.asKubelet) return join(await memory.ensureFolder(uid), 'volumes', this.#name);
    if (await ensureTmpfs(path, undefined, facts, this.#sources)) return path;
    throw new Error(`cannot mount a tmpfs on ${path}; run the agent as root`);
  }

  async #update(folder: string, facts: PodFacts): Promise<number | undefined> {
    const projections = await Promise.all(this.#readers.map((read) => read(facts)));
    const versions = projections.map(({ version }) => version);
    if (!this.#written?.every((version, index) => version === versions[index])) {
      const files = projections.flatMap((projection) => projection.files());
      const fsGroup = facts.pod.spec.securityContext?.fsGroup;
      makeTopFolder(folder, TOP_MODE[this.#medium], fsGroup);
      writeAtomically(folder, files, fsGroup);
      this.#written = versions;
    }
    return earliest(projections.map(({ renewAt }) => renewAt));
  }

  #report(message: string): void {
    if (message !== this.#reportedFault) this.#sources.record({ type: 'Warning', reason: 'FailedMount', message });
    this.#reportedFault = message;
  }
}

export function describeMountFailure(volumeName: string, error: unknown): string {
  return `MountVolume.SetUp failed for volume "${volumeName}" : ${errorMessage(error)}`;
}

// What a pod has read of its objects, kept in files. With them a later agent restarts the pod's containers even though
// it has never reached the API server.

import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { errorMessage } from '../../errors/errors.js';
import { publishFile } from '../../host/files.js';
import { readJson } from '../../host/json.js';
import { sha256 } from '../../host/sha256.js';
import type { Pod, Service } from '../../kube/types.js';
import type { PodEvent, PodObjects } from '../../pod-api/source.js';

export const CACHE_SUFFIX = '.remembered';

export interface Folders {
  onDisk: string;
  /** For Secrets. */
  inMemory: () => Promise<string>;
}

/** Whether any of the pod's containers may have to start after its first ones. */
export function startsContainersLater({ spec }: Pod): boolean {
  const restarts = spec.restartPolicy !== 'Never' || spec.containers.some(({ restartPolicy }) => restartPolicy);
  return restarts || Boolean(spec.initContainers?.length);
}

/** A view whose failed reads give the last answer instead, with an event. A token is always a new one. */
export function withObjectCache(objects: PodObjects, folders: Folders, record: (event: PodEvent) => void): PodObjects {
  async function readThrough<T>(what: string, reading: Promise<T>, isSecret = false): Promise<T> {
    const [outcome] = await Promise.allSettled([reading]);
    const folder = isSecret ? await folders.inMemory() : folders.onDisk;
    const path = join(folder, sha256(what) + CACHE_SUFFIX);
    if (outcome.status === 'fulfilled') {
      if (!existsSync(folder)) mkdirSync(folder, { recursive: true, mode: 0o700 });
      publishFile(path, JSON.stringify({ value: outcome.value }));
      return outcome.value;
    }
    const last = readJson<{ value: T }>(path);
    if (!last) throw outcome.reason;
    const message = `Using the last known ${what}: ${errorMessage(outcome.reason)}`;
    record({ type: 'Warning', reason: 'UsingLastKnown', message });
    return last.value;
  }

  return {
    configMap: (name) => readThrough(`configmap "${name}"`, objects.configMap(name)),
    secret: (name) => readThrough(`secret "${name}"`, objects.secret(name), true),
    claimedVolume: (name) => readThrough(`volume of claim "${name}"`, objects.claimedVolume(name)),
    runtimeHandler: (name) => readThrough(`runtime class "${name}"`, objects.runtimeHandler(name)),
    services: () =>
      readThrough(
        'services',
        objects.services().then((services) => services.map(trimService)),
      ),
    token: (request) => objects.token(request),
    close: () => objects.close(),
  };
}

/** A namespace may have many services, and most of each is metadata. */
function trimService({ metadata: { name, namespace }, spec }: Service): Service {
  return { metadata: { name, namespace }, spec };
}

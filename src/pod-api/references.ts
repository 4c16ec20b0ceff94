import type { PodSpec } from '../kube/types.js';
import { allContainers } from './pod.js';

/** One place where a pod names a ConfigMap or a Secret. */
export interface Reference {
  kind: 'configMaps' | 'secrets';
  name: string;
  /** If it is missing here, the pod waits for it, goes without it, or finds one of that name in the other cluster. */
  ifMissing: 'wait' | 'omit' | 'theirs';
  isOptional: boolean;
  rename: (name: string) => void;
}

interface Named {
  name?: string;
  optional?: boolean;
}

export function listObjectReferences(spec: PodSpec): Reference[] {
  const references: Reference[] = [];
  const add = (kind: Reference['kind'], holder: Named | undefined, inVolume = false): void => {
    if (!holder?.name) return;
    const forVolume = holder.optional ? 'omit' : 'wait';
    const rename = (name: string): unknown => Object.assign(holder, { name });
    references.push({
      kind,
      name: holder.name,
      ifMissing: inVolume ? forVolume : 'theirs',
      isOptional: holder.optional === true,
      rename,
    });
  };

  for (const { configMap, secret, projected } of spec.volumes ?? []) {
    add('configMaps', configMap, true);
    if (secret?.secretName) {
      const rename = (secretName: string): unknown => Object.assign(secret, { secretName });
      references.push({
        kind: 'secrets',
        name: secret.secretName,
        ifMissing: secret.optional ? 'omit' : 'wait',
        isOptional: secret.optional === true,
        rename,
      });
    }
    for (const source of projected?.sources ?? []) {
      add('configMaps', source.configMap, true);
      add('secrets', source.secret, true);
    }
  }
  for (const { env = [], envFrom = [] } of allContainers(spec)) {
    for (const { valueFrom } of env) {
      add('configMaps', valueFrom?.configMapKeyRef);
      add('secrets', valueFrom?.secretKeyRef);
    }
    for (const { configMapRef, secretRef } of envFrom) {
      add('configMaps', configMapRef);
      add('secrets', secretRef);
    }
  }
  for (const pullSecret of spec.imagePullSecrets ?? []) add('secrets', pullSecret);
  return references;
}

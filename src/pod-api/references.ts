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

type NameKey = 'name' | 'secretName';
type Named = Partial<Record<NameKey, string>> & { optional?: boolean };

export function listObjectReferences(spec: PodSpec): Reference[] {
  const references: Reference[] = [];
  const add = (kind: Reference['kind'], holder: Named | undefined, inVolume = false, key: NameKey = 'name'): void => {
    const name = holder?.[key];
    if (!name) return;
    const isOptional = holder.optional === true;
    const forVolume = isOptional ? 'omit' : 'wait';
    const rename = (newName: string): unknown => Object.assign(holder, { [key]: newName });
    references.push({ kind, name, ifMissing: inVolume ? forVolume : 'theirs', isOptional, rename });
  };

  for (const { configMap, secret, projected } of spec.volumes ?? []) {
    add('configMaps', configMap, true);
    add('secrets', secret, true, 'secretName');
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

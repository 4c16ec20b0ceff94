import type { KubeObject } from '../../../kube/types.js';
import { LABEL } from '../../labels.js';

/** The key under which an object is reported. A PersistentVolume names its environment in a label. */
export function formatKey({ kind, metadata: { name, namespace, labels } }: KubeObject, withRelease = true): string {
  const release = withRelease && kind !== 'Service' && kind !== 'Ingress' && labels?.[LABEL.release];
  return `env:${namespace ?? labels?.[LABEL.environment]}${release ? `.release:${release}` : ''}.${kind}:${name}`;
}

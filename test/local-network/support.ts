import type { Pod, PodStatus, Service } from '../../src/kube/types.js';

export function makeService(name: string, spec: Service['spec']): Service {
  return { metadata: { name, namespace: 'default' }, spec: { selector: { app: name }, ...spec } };
}

export interface PodChanges {
  app?: string;
  isReady?: boolean;
  ports?: Pod['spec']['containers'][number]['ports'];
  spec?: Partial<Pod['spec']>;
  metadata?: Partial<Pod['metadata']>;
}

export function makeView(name: string, { app = name, isReady = true, ports, spec, metadata }: PodChanges = {}) {
  const pod: Pod = {
    metadata: { name, namespace: 'default', uid: `uid-${name}`, labels: { app }, ...metadata },
    spec: { containers: [{ name: 'main', ports }], ...spec },
  };
  const status: PodStatus = { phase: 'Running', conditions: [{ type: 'Ready', status: isReady ? 'True' : 'False' }] };
  return { pod, status, dropped: false, orphaned: false };
}

// A mirror pod shows a static pod in the API server, so that the scheduler counts it and kubectl reaches it.
import type { Container, Pod, Volume } from '../../kube/types.js';
import type { PodView } from '../../pod-api/runner.js';

/** On a mirror pod: the hash of the static pod that it stands for. */
const MIRROR = 'kubernetes.io/config.mirror';
/** A static pod gets a new UID whenever its manifest changes, so the UID serves as its hash. */
export const HASH = 'kubernetes.io/config.hash';
export const SOURCE = 'kubernetes.io/config.source';
export const SEEN = 'kubernetes.io/config.seen';
/** A static pod is not stopped by a taint, so its mirror pod must not be deleted for one. */
export const TOLERATES_EVICTION = { operator: 'Exists', effect: 'NoExecute' } as const;

export function isStaticPod({ source }: Pick<PodView, 'source'>): boolean {
  return source === 'manifests';
}

export function isMirrorPod({ metadata }: Pod): boolean {
  return metadata.annotations?.[MIRROR] !== undefined;
}

export function isMirrorOf(mirror: Pod, staticPod: Pod): boolean {
  return mirror.metadata.annotations?.[MIRROR] === staticPod.metadata.uid;
}

/** `NAME-NODE`. A pod that was named by kubelet's rules has that form already, and has its UID as its hash. */
export function getMirrorName({ metadata: { name, uid, annotations } }: Pod, nodeName: string): string {
  return annotations?.[HASH] === uid ? name : `${name}-${nodeName}`;
}

/**
 * The API server refuses a mirror pod that refers to other objects, since its node would gain the right to read them.
 * A static pod here may use the ConfigMaps and Secrets of its folder, so such references are left out.
 */
export function generateMirrorPod(pod: Pod, node: { name: string; uid: string }): object {
  const { namespace, uid, labels, annotations, creationTimestamp } = pod.metadata;
  const { containers, initContainers, volumes, tolerations = [] } = pod.spec;
  const isTolerant = tolerations.some(
    ({ key, operator, effect, tolerationSeconds }) =>
      !key && operator === 'Exists' && effect === 'NoExecute' && tolerationSeconds === undefined,
  );
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: {
      name: getMirrorName(pod, node.name),
      namespace,
      labels,
      annotations: { [SOURCE]: 'file', [SEEN]: creationTimestamp, ...annotations, [HASH]: uid, [MIRROR]: uid },
      ownerReferences: [{ apiVersion: 'v1', kind: 'Node', ...node, controller: true }],
    },
    spec: {
      ...pod.spec,
      nodeName: node.name,
      containers: containers.map(omitReferences),
      initContainers: initContainers?.map(omitReferences),
      volumes: volumes?.map(replaceIfReference),
      tolerations: isTolerant ? tolerations : [...tolerations, TOLERATES_EVICTION],
      imagePullSecrets: undefined,
      serviceAccount: undefined,
      serviceAccountName: undefined,
      // The API server works these out from the priority class, and refuses other values.
      priority: undefined,
      preemptionPolicy: undefined,
    },
  };
}

function omitReferences(container: Container): Container {
  const env = container.env?.filter(({ valueFrom }) => !valueFrom?.secretKeyRef && !valueFrom?.configMapKeyRef);
  return { ...container, env, envFrom: undefined };
}

/** The volume keeps its name, since containers mount it. */
function replaceIfReference(volume: Volume): Volume {
  const { name, emptyDir, hostPath, downwardAPI, nfs, image } = volume;
  return (emptyDir ?? hostPath ?? downwardAPI ?? nfs ?? image) ? volume : { name, emptyDir: {} };
}

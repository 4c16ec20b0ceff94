import { sameContent } from '../../kube/compare.js';
import type { Container, Pod } from '../../kube/types.js';
import { allContainers } from '../../pod-api/pod.js';

/**
 * A newer version of a pod, with only those changes to its spec that Kubernetes allows. An API server refuses
 * any other, but this one may be another party's, and must not get past admission by changing a pod afterwards.
 * New requests and limits must find room first: see `resize.ts`.
 */
export function applyMutableFields(before: Pod, newer: Pod): Pod {
  const { spec } = before;
  const { activeDeadlineSeconds, terminationGracePeriodSeconds, tolerations, ephemeralContainers = [] } = newer.spec;
  const withImages = (containers: Container[], changed: Container[] = []): Container[] =>
    containers.map((container) => ({
      ...container,
      image: changed.find(({ name }) => name === container.name)?.image ?? container.image,
    }));
  // The API server keeps no order among ephemeral containers, so they are told apart by name.
  const names = new Set(allContainers(spec).map(({ name }) => name));
  const added = ephemeralContainers.filter(({ name }) => !names.has(name) && names.add(name));
  const allowed = {
    ...spec,
    activeDeadlineSeconds,
    terminationGracePeriodSeconds,
    tolerations,
    containers: withImages(spec.containers, newer.spec.containers),
    initContainers: spec.initContainers && withImages(spec.initContainers, newer.spec.initContainers),
    ephemeralContainers: added.length > 0 ? [...(spec.ephemeralContainers ?? []), ...added] : spec.ephemeralContainers,
  };
  const { name, namespace } = before.metadata;
  return {
    ...newer,
    metadata: { ...newer.metadata, name, namespace },
    spec: sameContent(allowed, spec) ? spec : allowed,
  };
}

/** Whether two versions of a pod differ in something that its author decides. */
export function hasRelevantChange(a: Pod, b: Pod): boolean {
  return !sameContent(pickRelevantFields(a), pickRelevantFields(b));
}

function pickRelevantFields({ spec, metadata }: Pod): unknown {
  const { labels, annotations, deletionTimestamp, deletionGracePeriodSeconds } = metadata;
  // A key with an empty value is there all the same.
  const keys = [labels, annotations].map((map) => Object.keys(map ?? {}));
  return { spec, labels, annotations, keys, deletionTimestamp, deletionGracePeriodSeconds };
}

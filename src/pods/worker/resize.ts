// In-place resizing, as pure functions. As under kubelet a container has three sizes: the one that its source desires
// (`record.resize`), the one that the node has allocated (its spec in the record), and the one that it runs with (its run).
import { sameContent } from '../../kube/compare.js';
import type { Container, ContainerStatus, Pod } from '../../kube/types.js';
import { allStatuses, isSidecar } from '../../pod-api/pod.js';
import { type BackoffEntry, type ContainerSize, isLive, type PodRecord } from '../../pod-api/record.js';
import { getAmount, getPodRequests, getQosClass, toMillis } from '../../pod-api/resources.js';
import type { ConditionState } from './conditions.js';
import { listContainers, type PodContainer } from './progress.js';

type Size = ContainerSize['resources'];
type Backoffs = ReadonlyMap<string, BackoffEntry>;

/** The names of the two operations. Their failures are what the pod's conditions show. */
export const ALLOCATE = 'allocate';
export const ACTUATE = 'actuate';

const RESIZABLE = ['cpu', 'memory'] as const;
const SIDES = ['requests', 'limits'] as const;

/** The sizes in `sizes` that `pod` does not have, with its other resources unchanged. Undefined if there are none. */
export function findNewSizes(pod: Pod, sizes: Pick<Container, 'name' | 'resources'>[]): ContainerSize[] | undefined {
  const changed = listResizable(pod).flatMap(({ name, resources = {} }) => {
    const asked = sizes.find((size) => size.name === name);
    if (!asked || listChanges(resources, asked.resources).length === 0) return [];
    const merge = (side: (typeof SIDES)[number]): Size['limits'] => {
      const { cpu: _cpu, memory: _memory, ...others } = resources[side] ?? {};
      const stated = Object.entries(asked.resources?.[side] ?? {}).filter(([key]) => key === 'cpu' || key === 'memory');
      return { ...others, ...Object.fromEntries(stated) };
    };
    return [{ name, resources: { ...resources, requests: merge('requests'), limits: merge('limits') } }];
  });
  return changed.length > 0 ? changed : undefined;
}

/** The change to a record for a newer version of its pod, if that asks for other sizes than the last one did. */
export function takeDesiredSizes(record: PodRecord, newer: Pod): Partial<PodRecord> | undefined {
  const desired = findNewSizes(record.pod, listResizable(newer));
  if (sameContent(desired, record.resize?.desired)) return undefined;
  // Nothing is allocated yet, so admission judges the new sizes.
  if (!record.admitted && Object.keys(record.runs).length === 0) return { pod: withSizes(record.pod, desired) };
  return { resize: { ...record.resize, desired } };
}

/**
 * For a running pod with no checkpoint, as when it is taken over from kubelet. If it is in the middle of a resize, its
 * status has the sizes that it runs with, and its spec may not fit on the node.
 */
export function restoreSizes(pod: Pod): Pick<PodRecord, 'pod' | 'resize'> {
  const { conditions = [], observedGeneration = pod.metadata.generation } = pod.status ?? {};
  const isResizing = conditions.some(({ type }) => type.startsWith('PodResize'));
  if (!isResizing && observedGeneration === pod.metadata.generation) return { pod };
  const running = allStatuses(pod.status ?? {}).filter(({ state, resources }) => state?.running && resources);
  const actual = withSizes(pod, findNewSizes(pod, running));
  return { pod: actual, resize: { desired: findNewSizes(actual, listResizable(pod)) } };
}

export function withSizes(pod: Pod, sizes: ContainerSize[] | undefined): Pod {
  if (!sizes) return pod;
  const resize = (container: Container): Container => ({
    ...container,
    ...sizes.find(({ name }) => name === container.name),
  });
  const { containers, initContainers } = pod.spec;
  return {
    ...pod,
    spec: { ...pod.spec, containers: containers.map(resize), initContainers: initContainers?.map(resize) },
  };
}

/** What should be under way. An operation that has failed runs once more even if it is moot, to clear its failure. */
export function planResize(
  record: PodRecord,
  sandboxId: string | undefined,
  backoffs: Backoffs,
): ({ do: 'allocate' } | { do: 'actuate'; sandboxId: string })[] {
  const outdated = listOutdated(record);
  const isDue =
    outdated.length > 0 ? outdated.some(({ run }) => !run?.stopFor) : record.resize?.allocatedGeneration !== undefined;
  return [
    ...(record.resize?.desired || backoffs.has(ALLOCATE) ? [{ do: 'allocate' } as const] : []),
    ...(sandboxId && (isDue || backoffs.has(ACTUATE)) ? [{ do: 'actuate', sandboxId } as const] : []),
  ];
}

/** The containers that run with another size than is allocated to them. */
export function listOutdated(record: PodRecord): PodContainer[] {
  return listContainers(record).filter(
    ({ container, run }) => isLive(run) && run.resources && listChanges(run.resources, container.resources).length > 0,
  );
}

/** A container that may run only once is resized in place, whatever a control plane says of its policy. */
export function requiresRestart(pod: Pod, { container, role, run }: PodContainer): boolean {
  const changed = listChanges(run?.resources, container.resources);
  const asks = container.resizePolicy?.some(
    ({ resourceName, restartPolicy }) => restartPolicy === 'RestartContainer' && changed.includes(resourceName),
  );
  return asks === true && (role === 'sidecar' || pod.spec.restartPolicy !== 'Never');
}

/** The pod with the higher of each container's old and new limits, so that the containers may change in any order. */
export function withHighestLimits(record: PodRecord): Pod {
  const sizes = listOutdated(record).map(({ container, run }) => {
    const getLimit = (resource: string): number => {
      const both = [getAmount(container, 'limits', resource), getAmount(run ?? {}, 'limits', resource)];
      return both.includes(0) ? 0 : Math.max(...both);
    };
    const limits = { cpu: `${toMillis(getLimit('cpu'))}m`, memory: String(Math.ceil(getLimit('memory'))) };
    return { name: container.name, resources: { ...container.resources, limits } };
  });
  return withSizes(record.pod, sizes);
}

/** What an API server refuses, and so only a dishonest one asks for. */
export function findForbiddenChange(pod: Pod, resized: Pod): string | undefined {
  if (getQosClass(pod) !== getQosClass(resized)) return 'A resize may not change the QoS class';
  const after = listResizable(resized);
  const losesLimit = listResizable(pod).some((container, index) =>
    RESIZABLE.some(
      (resource) => getAmount(container, 'limits', resource) && !getAmount(after[index] ?? {}, 'limits', resource),
    ),
  );
  return losesLimit ? 'A resize may not remove a limit' : undefined;
}

export function increasesRequests(pod: Pod, resized: Pod): boolean {
  return RESIZABLE.some((resource) => (getPodRequests(resized)[resource] ?? 0) > (getPodRequests(pod)[resource] ?? 0));
}

/** Why the pod would not fit even on an empty node, in kubelet's words. */
export function findExcess(pod: Pod, allocatable: Record<string, number>): string | undefined {
  for (const resource of RESIZABLE.toReversed()) {
    const toWhole = resource === 'cpu' ? toMillis : Math.ceil;
    const [requested, capacity] = [toWhole(getPodRequests(pod)[resource] ?? 0), toWhole(allocatable[resource] ?? 0)];
    if (requested > capacity)
      return `Node didn't have enough capacity: ${resource}, requested: ${requested}, capacity: ${capacity}`;
  }
  return undefined;
}

/** The API server lets a pod be resized only if a running container has `resources`, even an empty one. */
export function generateSizeStatus({
  container,
  role,
  run,
}: PodContainer): Pick<ContainerStatus, 'allocatedResources' | 'resources'> {
  if (role === 'ephemeral') return {};
  const { requests } = container.resources ?? {};
  return {
    ...(requests && { allocatedResources: requests }),
    resources: (isLive(run) && run.resources) || container.resources || {},
  };
}

export function findResizeConditions(record: PodRecord, backoffs: Backoffs): Record<string, ConditionState> {
  const { desired, allocatedGeneration } = record.resize ?? {};
  const [refusal, failure] = [backoffs.get(ALLOCATE), backoffs.get(ACTUATE)];
  const states: Record<string, ConditionState> = {};
  if (desired && refusal) states.PodResizePending = { isTrue: true, reason: refusal.reason, message: refusal.message };
  if (allocatedGeneration !== undefined) {
    const error = failure && { reason: 'Error', message: failure.message };
    states.PodResizeInProgress = { isTrue: true, ...error, observedGeneration: allocatedGeneration };
  }
  return states;
}

function listResizable({ spec }: Pod): Container[] {
  return [...(spec.initContainers?.filter(isSidecar) ?? []), ...spec.containers];
}

/** Of `cpu` and `memory`, those whose request or limit differs. */
function listChanges(before: Size | undefined, after: Size | undefined): string[] {
  return RESIZABLE.filter((resource) =>
    SIDES.some(
      (side) => getAmount({ resources: before }, side, resource) !== getAmount({ resources: after }, side, resource),
    ),
  );
}

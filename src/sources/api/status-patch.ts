import { sameContent } from '../../kube/compare.js';
import type { PodCondition, PodStatus } from '../../kube/types.js';
import { hasFinished } from '../../pod-api/pod.js';

/** The node's fields that, once set, are never taken back. */
const LASTING_FIELDS = ['phase', 'startTime', 'qosClass', 'observedGeneration'] as const;
/** The node's fields that go when the status no longer has them. The rest of a status belongs to controllers. */
const PASSING_FIELDS = [
  'reason',
  'message',
  'hostIP',
  'hostIPs',
  'podIP',
  'podIPs',
  'initContainerStatuses',
  'containerStatuses',
  'ephemeralContainerStatuses',
] as const;

const NODE_CONDITIONS = new Set([
  'PodReadyToStartContainers',
  'Initialized',
  'Ready',
  'ContainersReady',
  'PodResizePending',
  'PodResizeInProgress',
]);

/**
 * The strategic merge patch that makes the node's part of `stored` say what `wanted` says; undefined if it already does.
 * It carries the node's whole part, so it is right even if `stored` is a little behind.
 */
export function computeStatusPatch(stored: PodStatus, wanted: PodStatus): Record<string, unknown> | undefined {
  const patch: Record<string, unknown> = {};
  for (const field of LASTING_FIELDS) if (wanted[field] !== undefined) patch[field] = wanted[field];
  for (const field of PASSING_FIELDS) patch[field] = wanted[field] ?? (stored[field] && null);
  // A pod that has ended stays ended: controllers have acted on it.
  if (hasFinished(stored)) patch.phase = stored.phase;

  const conditions = (wanted.conditions ?? []).filter(isNodeCondition);
  const storedConditions = new Map(stored.conditions?.map((condition) => [condition.type, condition]));
  const vanished = [...storedConditions.keys()].filter(
    (type) => NODE_CONDITIONS.has(type) && !conditions.some((condition) => condition.type === type),
  );
  const isStored =
    vanished.length === 0 &&
    conditions.every((condition) => sameContent(condition, storedConditions.get(condition.type))) &&
    Object.entries(patch).every(([field, value]) => sameContent(value, stored[field as keyof PodStatus]));
  if (isStored) return undefined;

  // These lists are merged by key, where the others are replaced.
  for (const field of ['hostIPs', 'podIPs'] as const) {
    if (stored[field] && wanted[field]) patch[field] = [...wanted[field], { $patch: 'replace' }];
  }
  patch.conditions = [
    ...conditions.map((condition) => toConditionPatch(storedConditions.get(condition.type), condition)),
    ...vanished.map((type) => ({ type, $patch: 'delete' })),
  ];
  return patch;
}

/** The scheduler and controllers write these last two as well. Readiness gates are never the node's. */
function isNodeCondition({ type, reason }: PodCondition): boolean {
  if (type === 'DisruptionTarget') return reason === 'TerminationByKubelet';
  return type === 'PodScheduled' || NODE_CONDITIONS.has(type);
}

/** A merge keeps what it is not told to remove. */
function toConditionPatch(stored: PodCondition | undefined, wanted: PodCondition): object {
  const fields = Object.keys({ ...stored, ...wanted }) as (keyof PodCondition)[];
  return Object.fromEntries(fields.map((field) => [field, wanted[field] ?? null]));
}

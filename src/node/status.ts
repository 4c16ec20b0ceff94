import { sameContent } from '../kube/compare.js';
import { formatBytes, formatCores, milliValue } from '../kube/quantity.js';
import type { Node } from '../kube/types.js';
import type { Amounts } from '../pod-api/resources.js';
import { timestamp } from '../time/timestamp.js';
import type { NodeImage } from './images.js';
import type { Condition, Resources } from './profile.js';

type NodeStatus = NonNullable<Node['status']>;
type Quantities = NodeStatus['capacity'];

/** The agent's part of a Node's status. */
export interface Report extends Resources {
  conditions: Condition[];
  addresses: { type: string; address: string }[];
  /** `addresses` are only for a Node that has none. */
  keepsAddresses?: boolean;
  nodeInfo: Record<string, string>;
  /** Of the kubelet API; 0 if it is off. */
  port: number;
  /** Absent while they are not known, which leaves the stored list as it is. */
  images?: NodeImage[];
}

/** Whether `stored` already says all that `report` does. */
export function isReported(stored: NodeStatus, report: Report): boolean {
  const { capacity, allocatable, conditions, nodeInfo, port, images } = report;
  return (
    sameAmounts(stored.capacity, capacity) &&
    sameAmounts(stored.allocatable, allocatable) &&
    sameContent(mergeAddresses(stored, report), stored.addresses) &&
    sameContent({ ...stored.nodeInfo, ...nodeInfo }, stored.nodeInfo) &&
    (stored.daemonEndpoints?.kubeletEndpoint?.Port ?? 0) === port &&
    (!images || sameContent(images, stored.images)) &&
    conditions.every((condition) => {
      const { status, reason, message } = findCondition(stored, condition) ?? {};
      return sameContent(
        [status, reason, message],
        [getConditionStatus(condition), condition.reason, condition.message],
      );
    })
  );
}

/** The status of a new Node or, over a stored one, a strategic merge patch. Others' conditions stay. */
export function generateNodeStatus(stored: NodeStatus, report: Report): object {
  const now = timestamp();
  const replacing = stored.addresses ? [{ $patch: 'replace' }] : [];
  return {
    capacity: buildQuantityPatch(stored.capacity, report.capacity),
    allocatable: buildQuantityPatch(stored.allocatable, report.allocatable),
    addresses: [...mergeAddresses(stored, report), ...replacing],
    nodeInfo: report.nodeInfo,
    daemonEndpoints: { kubeletEndpoint: { Port: report.port } },
    images: report.images,
    conditions: report.conditions.map((condition) => {
      const status = getConditionStatus(condition);
      const before = findCondition(stored, condition);
      const since = before?.status === status ? before.lastTransitionTime : undefined;
      return { ...condition, status, lastHeartbeatTime: now, lastTransitionTime: since ?? now };
    }),
  };
}

/** The conditions whose status `report` changes. */
export function listChangedConditions(stored: NodeStatus, report: Report): Condition[] {
  return report.conditions.filter(
    (condition) => findCondition(stored, condition)?.status !== getConditionStatus(condition),
  );
}

function findCondition(
  stored: NodeStatus,
  { type }: Condition,
): NonNullable<NodeStatus['conditions']>[number] | undefined {
  return stored.conditions?.find((condition) => condition.type === type);
}

function getConditionStatus({ status }: Condition): string {
  return status ? 'True' : 'False';
}

/** A cloud's controller may add addresses of other types. */
function mergeAddresses(stored: NodeStatus, { addresses, keepsAddresses }: Report): Report['addresses'] {
  if (keepsAddresses && stored.addresses?.length) return stored.addresses;
  const others = stored.addresses?.filter(({ type }) => type !== 'InternalIP' && type !== 'Hostname') ?? [];
  return [...addresses, ...others];
}

function sameAmounts(stored: Quantities = {}, amounts: Amounts): boolean {
  return Object.entries(buildQuantityPatch(stored, amounts)).every(([resource, quantity]) => {
    const before = stored[resource];
    return quantity !== null && before !== undefined && milliValue(quantity) === milliValue(before);
  });
}

/** Null removes a resource that the node no longer has. */
function buildQuantityPatch(stored: Quantities = {}, amounts: Amounts): Record<string, string | null> {
  const resources = Object.keys({ ...stored, ...amounts });
  return Object.fromEntries(resources.map((resource) => [resource, formatQuantity(resource, amounts[resource])]));
}

function formatQuantity(resource: string, amount: number | undefined): string | null {
  if (amount === undefined) return null;
  if (resource === 'cpu') return formatCores(amount);
  return /^(memory|storage|ephemeral-storage)$/.test(resource) ? formatBytes(amount) : String(amount);
}

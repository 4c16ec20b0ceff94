import type { INodeSelector, IToleration } from 'kubernetes-models/v1';
import type { Taint } from '../kube/types.js';
import { getOwnValue } from '../pod-api/downward.js';
import type { NodeFacts } from '../pod-api/runner.js';

/** Whether the node meets every requirement of any one term. An empty term matches no node. */
export function selectsNode(selector: INodeSelector, node: NodeFacts): boolean {
  const fields = { 'metadata.name': node.name };
  return selector.nodeSelectorTerms.some(
    ({ matchExpressions = [], matchFields = [] }) =>
      matchExpressions.length + matchFields.length > 0 &&
      matchExpressions.every((requirement) => meets(node.labels, requirement)) &&
      matchFields.every((requirement) => meets(fields, requirement)),
  );
}

interface Requirement {
  key: string;
  operator: string;
  values?: string[];
}

export interface LabelSelector {
  matchLabels?: Record<string, string>;
  matchExpressions?: Requirement[];
}

/** An empty selector matches everything. */
export function selectsLabels(selector: LabelSelector, labels: Record<string, string> = {}): boolean {
  const { matchLabels = {}, matchExpressions = [] } = selector;
  return (
    Object.entries(matchLabels).every(([key, value]) => getOwnValue(labels, key) === value) &&
    matchExpressions.every((requirement) => meets(labels, requirement))
  );
}

export function tolerates(tolerations: IToleration[] | undefined, taint: Taint): boolean {
  return (tolerations ?? []).some(
    ({ effect, key, operator, value }) =>
      (!effect || effect === taint.effect) &&
      (!key || key === taint.key) &&
      (operator === 'Exists' || (value ?? '') === (taint.value ?? '')),
  );
}

function meets(labels: Record<string, string>, { key, operator, values = [] }: Requirement): boolean {
  const value = getOwnValue(labels, key);
  switch (operator) {
    case 'In':
      return value !== undefined && values.includes(value);
    case 'NotIn':
      return value === undefined || !values.includes(value);
    case 'Exists':
      return value !== undefined;
    case 'DoesNotExist':
      return value === undefined;
    case 'Gt':
      return integer(value) > integer(values[0]);
    case 'Lt':
      return integer(value) < integer(values[0]);
    default:
      return false;
  }
}

function integer(text = ''): number {
  return /^[+-]?\d+$/.test(text) ? Number(text) : Number.NaN;
}

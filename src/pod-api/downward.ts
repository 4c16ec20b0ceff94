// The downward API: facts about a pod, as its variables and files spell them.
import { parseQuantity } from '../kube/quantity.js';
import type { Container, Pod } from '../kube/types.js';
import { ConfigError } from './plugin.js';
import { allContainers } from './pod.js';
import { getAmount, getContainerLimit, toMillis } from './resources.js';
import { listNodeIps, type NodeFacts } from './runner.js';

export interface PodFacts {
  pod: Pod;
  node: NodeFacts;
  podIPs: string[];
}

interface ResourceSelector {
  containerName?: string;
  resource: string;
  divisor?: string | number;
}

const FIELDS = new Map<string, (facts: PodFacts) => string | undefined>([
  ['metadata.name', ({ pod }) => pod.metadata.name],
  ['metadata.namespace', ({ pod }) => pod.metadata.namespace],
  ['metadata.uid', ({ pod }) => pod.metadata.uid],
  ['metadata.labels', ({ pod }) => formatMap(pod.metadata.labels)],
  ['metadata.annotations', ({ pod }) => formatMap(pod.metadata.annotations)],
  ['spec.nodeName', ({ node }) => node.name],
  ['spec.serviceAccountName', ({ pod }) => pod.spec.serviceAccountName],
  ['status.hostIP', ({ node }) => node.ip],
  ['status.hostIPs', ({ node }) => listNodeIps(node).join(',')],
  ['status.podIP', ({ podIPs }) => podIPs[0]],
  ['status.podIPs', ({ podIPs }) => podIPs.join(',')],
]);

export function fieldValue(fieldPath: string, facts: PodFacts): string {
  const read = FIELDS.get(fieldPath);
  if (read) return read(facts) ?? '';
  const [, map, key = ''] = /^metadata\.(labels|annotations)\['(.+)'\]$/.exec(fieldPath) ?? [];
  if (map !== 'labels' && map !== 'annotations') throw new ConfigError(`unsupported fieldPath: ${fieldPath}`);
  return getOwnValue(facts.pod.metadata[map], key) ?? '';
}

/** A request or limit in units of the divisor, rounded up. Without a limit, a container may use the whole node. */
export function resourceValue(selector: ResourceSelector, { pod, node }: PodFacts, own?: Container): string {
  const { containerName } = selector;
  const container = containerName ? allContainers(pod.spec).find(({ name }) => name === containerName) : own;
  if (!container) throw new ConfigError(`container ${containerName} not found`);
  const [, side, resource] =
    /^(limits|requests)\.(cpu|memory|ephemeral-storage|hugepages-.+)$/.exec(selector.resource) ?? [];
  if (!resource) throw new ConfigError(`unsupported container resource : ${selector.resource}`);

  const amount =
    side === 'requests'
      ? getAmount(container, side, resource)
      : getContainerLimit(pod, container, resource) || (node.allocatable[resource] ?? 0);
  const divisor = parseQuantity(selector.divisor ?? 0) || 1;
  const whole = resource === 'cpu' ? toMillis : Math.ceil;
  return String(Math.ceil(whole(amount) / whole(divisor)));
}

/** Looks up a key that a user chose, which may be one that every object inherits, such as `constructor`. */
export function getOwnValue(map: Record<string, string> | undefined, key: string): string | undefined {
  return map && Object.hasOwn(map, key) ? map[key] : undefined;
}

function formatMap(map: Record<string, string> = {}): string {
  return Object.entries(map)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([key, value]) => `${key}=${quote(value)}`)
    .join('\n');
}

const SHORT_ESCAPES: Record<string, string> = {
  '\x07': 'a',
  '\b': 'b',
  '\f': 'f',
  '\n': 'n',
  '\r': 'r',
  '\t': 't',
  '\v': 'v',
  '"': '"',
  '\\': '\\',
};

/** Go's `%q`, which the programs that read these files undo. */
function quote(text: string): string {
  const escaped = text.replace(/["\\]|[^\p{L}\p{M}\p{N}\p{P}\p{S} ]/gu, (char) => {
    const code = char.codePointAt(0) ?? 0;
    const hex = (digits: number): string => code.toString(16).padStart(digits, '0');
    if (SHORT_ESCAPES[char]) return `\\${SHORT_ESCAPES[char]}`;
    if (code < 0x80) return `\\x${hex(2)}`;
    return code < 0x10000 ? `\\u${hex(4)}` : `\\U${hex(8)}`;
  });
  return `"${escaped}"`;
}

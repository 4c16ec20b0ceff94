// What a pod asks for, added up by Kubernetes' rules.
import { parseQuantity } from '../kube/quantity.js';
import type { Container, Pod, PodSpec } from '../kube/types.js';
import { isSidecar } from './pod.js';

/** By resource name, in base units: cores, bytes, devices. */
export type Amounts = Readonly<Record<string, number>>;
export type QosClass = 'Guaranteed' | 'Burstable' | 'BestEffort';

type Quantities = Record<string, string | number> | undefined;
type Side = 'requests' | 'limits';

const COMPUTE = ['cpu', 'memory'];
const CRITICAL_PRIORITY = 2_000_000_000;

/** Admission adds up every active pod for each new one, so a spec is parsed only once. */
const requestsBySpec = new WeakMap<PodSpec, Amounts>();

/** What the pod needs at its fullest, overhead included. */
export function getPodRequests(pod: Pod): Amounts {
  let requests = requestsBySpec.get(pod.spec);
  if (!requests) {
    requests = sumResources(pod.spec, 'requests');
    requestsBySpec.set(pod.spec, requests);
  }
  return requests;
}

/** The limit on the whole pod. It has one only if it states one, or if each of its containers does. */
export function getPodLimit({ spec }: Pod, resource: string): number | undefined {
  const isLimited = (holder: PodSpec | Container): boolean => getAmount(holder, 'limits', resource) > 0;
  return isLimited(spec) || countedContainers(spec).every(isLimited)
    ? sumResources(spec, 'limits')[resource]
    : undefined;
}

export function getQosClass({ spec }: Pod): QosClass {
  const statesCompute = (holder: PodSpec | Container): boolean =>
    COMPUTE.some((name) => getAmount(holder, 'requests', name) > 0 || getAmount(holder, 'limits', name) > 0);
  const holders = statesCompute(spec) ? [spec] : countedContainers(spec);
  if (!holders.some(statesCompute)) return 'BestEffort';
  const isFixed = (holder: PodSpec | Container, name: string): boolean => {
    const limit = getAmount(holder, 'limits', name);
    return limit > 0 && limit === getAmount(holder, 'requests', name);
  };
  return holders.every((holder) => COMPUTE.every((name) => isFixed(holder, name))) ? 'Guaranteed' : 'Burstable';
}

/** Whether the cluster's own work depends on the pod, by its priority. */
export function isCritical(pod: Pod): boolean {
  return (pod.spec.priority ?? 0) >= CRITICAL_PRIORITY;
}

/** One request or limit of a container or of the pod itself; 0 if it is not stated. */
export function getAmount(holder: Pick<Container, 'resources'>, side: Side, resource: string): number {
  const quantity = holder.resources?.[side]?.[resource];
  return quantity === undefined ? 0 : parseQuantity(quantity);
}

/** How many units of an extended resource a container asks for. */
export function countUnits(container: Container, resource: string): number {
  return Math.ceil(getAmount(container, 'limits', resource) || getAmount(container, 'requests', resource));
}

/** Thousandths, rounded up as Kubernetes does, after taking out the error of binary fractions. */
export function toMillis(amount: number): number {
  return Math.ceil(Math.round(amount * 1e9) / 1e6);
}

/** Ephemeral containers have no resources of their own. */
function countedContainers(spec: PodSpec): Container[] {
  return [...(spec.initContainers ?? []), ...spec.containers];
}

/** An init container runs beside the sidecars before it; the regular ones run beside all sidecars. */
export function sumResources(spec: PodSpec, side: Side): Amounts {
  let running: Amounts = {};
  let peak: Amounts = {};
  for (const container of spec.initContainers ?? []) {
    const during = merge(running, parseAll(container.resources?.[side]), add);
    peak = merge(peak, during, Math.max);
    if (isSidecar(container)) running = during;
  }
  for (const container of spec.containers) running = merge(running, parseAll(container.resources?.[side]), add);
  const total = { ...merge(peak, running, Math.max), ...parseAll(spec.resources?.[side]) };
  return merge(total, parseAll(spec.overhead), add);
}

function parseAll(quantities: Quantities): Amounts {
  return Object.fromEntries(Object.entries(quantities ?? {}).map(([name, text]) => [name, parseQuantity(text)]));
}

function merge(left: Amounts, right: Amounts, combine: (a: number, b: number) => number): Amounts {
  const merged = { ...left };
  for (const [name, amount] of Object.entries(right)) merged[name] = combine(merged[name] ?? 0, amount);
  return merged;
}

function add(a: number, b: number): number {
  return a + b;
}

/** A container's own limit, else its pod's, else 0. */
export function getContainerLimit(pod: Pod, container: Container, resource: string): number {
  return getAmount(container, 'limits', resource) || getAmount(pod.spec, 'limits', resource);
}

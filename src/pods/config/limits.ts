// Requests and limits in the kernel's terms, by kubelet's arithmetic.
import type { Container, Pod } from '../../kube/types.js';
import { isSidecar } from '../../pod-api/pod.js';
import {
  getAmount,
  getContainerLimit,
  getPodLimit,
  getPodRequests,
  getQosClass,
  isCritical,
  toMillis,
} from '../../pod-api/resources.js';
import type { Resources } from '../../runtime/config.js';

const CPU_PERIOD_US = 100_000;
const MIN_CPU_QUOTA_US = 1000;
const SHARES = { perCore: 1024, min: 2, max: 262_144 };
const OOM_SCORE = { guaranteed: -997, burstableMin: 3, burstableMax: 999, bestEffort: 1000 };

export function sandboxResources(pod: Pod): Resources {
  return toResources(getPodRequests(pod).cpu ?? 0, getPodLimit(pod, 'cpu'), getPodLimit(pod, 'memory'));
}

export function containerResources(pod: Pod, container: Container, machineMemoryBytes: number): Resources {
  const cpuLimit = getContainerLimit(pod, container, 'cpu');
  const statesCpu = container.resources?.requests?.cpu !== undefined;
  return {
    ...toResources(
      statesCpu ? getAmount(container, 'requests', 'cpu') : cpuLimit,
      cpuLimit,
      getContainerLimit(pod, container, 'memory'),
    ),
    oomScoreAdj: computeOomScore(pod, container, machineMemoryBytes),
  };
}

export function toCpuShares(cores: number): number {
  return clamp(Math.floor((toMillis(cores) * SHARES.perCore) / 1000), SHARES.min, SHARES.max);
}

function toResources(cpuRequest: number, cpuLimit?: number, memoryLimit?: number): Resources {
  const resources: Resources = { cpuShares: toCpuShares(cpuRequest) };
  if (cpuLimit) {
    resources.cpuPeriodUs = CPU_PERIOD_US;
    resources.cpuQuotaUs = Math.max((toMillis(cpuLimit) * CPU_PERIOD_US) / 1000, MIN_CPU_QUOTA_US);
  }
  if (memoryLimit) {
    resources.memoryLimitBytes = Math.ceil(memoryLimit);
    resources.memorySwapLimitBytes = resources.memoryLimitBytes;
  }
  return resources;
}

/** The larger the share of the machine that a burstable container asked for, the later it is killed. */
function computeOomScore(pod: Pod, container: Container, machineMemoryBytes: number): number {
  const qos = getQosClass(pod);
  const isNodeCritical = isCritical(pod) && pod.spec.priorityClassName === 'system-node-critical';
  if (qos === 'Guaranteed' || isNodeCritical) return OOM_SCORE.guaranteed;
  if (qos === 'BestEffort') return OOM_SCORE.bestEffort;
  const claimed = getProtectedMemory(pod, container) + getUnclaimedMemoryShare(pod);
  return clamp(
    1000 - Math.floor((1000 * claimed) / machineMemoryBytes),
    OOM_SCORE.burstableMin,
    OOM_SCORE.burstableMax,
  );
}

/** A sidecar must not be killed before the containers that it serves. */
function getProtectedMemory({ spec }: Pod, container: Container): number {
  const own = getMemoryRequest(container);
  const serves = isSidecar(container) && spec.initContainers?.some(({ name }) => name === container.name);
  return serves ? Math.max(own, Math.min(...spec.containers.map(getMemoryRequest))) : own;
}

/** What the pod requests beyond its containers' requests is split evenly among them. */
function getUnclaimedMemoryShare(pod: Pod): number {
  const { resources, overhead: _overhead, ...spec } = pod.spec;
  const ofPod = getAmount({ resources }, 'requests', 'memory');
  if (!ofPod) return 0;
  const ofContainers = getPodRequests({ ...pod, spec }).memory ?? 0;
  return Math.floor((ofPod - ofContainers) / (spec.containers.length + (spec.initContainers?.length ?? 0)));
}

function getMemoryRequest(container: Container): number {
  return getAmount(container, 'requests', 'memory');
}

function clamp(value: number, min: number, max: number): number {
  return Math.min(Math.max(value, min), max);
}

import { machine } from 'node:os';
import { UserError } from '../../errors/errors.js';
import { apiPath, fieldIs } from '../../kube/paths.js';
import type { NodeProfile } from '../../node/profile.js';
import { AGENT_TAINT, LABEL } from '../names.js';
import type { DomainSettings } from '../settings.js';
import {
  computeDiskConditions,
  computeKernelCondition,
  computeMemoryCondition,
  STANDING_CONDITIONS,
} from './conditions.js';
import { createResourceCalculator } from './resources.js';

export interface DomainProfileOptions {
  name: string;
  runtime: keyof typeof RUNTIME_NAMES;
  /** The operator's own, beside Kuscia's. */
  labels?: Record<string, string>;
  taints?: NodeProfile['taints'];
}

const RUNTIME_NAMES = { process: 'runp', containerd: 'runc', kubernetes: 'runk' };
const TAINT = { key: AGENT_TAINT, value: 'v1', effect: 'NoSchedule' } as const;
const NO_RESERVE = { cpu: 0, memory: 0, bandwidth: 0 };

/** The node as Kuscia's scheduler and controllers expect it. */
export function createDomainProfile(settings: DomainSettings, options: DomainProfileOptions): NodeProfile {
  const { domainId } = settings.identity;
  const { name, runtime } = options;
  // What this machine has says nothing of pods that run in another cluster.
  const isLocal = runtime !== 'kubernetes';
  return {
    labels: {
      ...options.labels,
      [LABEL.domain]: domainId,
      domain: domainId,
      [LABEL.runtime]: RUNTIME_NAMES[runtime],
      'kubernetes.io/role': 'agent',
      'kubernetes.io/apiVersion': '0.26.6',
      'kubernetes.io/hostname': name.slice(0, 63).replace(/[-.]+$/, ''),
      'kubernetes.io/os': 'linux',
      'kubernetes.io/arch': machine(),
    },
    taints: [TAINT, ...(options.taints ?? [])],
    nodeInfo: { architecture: machine() },
    listsHostname: false,
    lease: { durationSeconds: 180, renewEveryMs: 10_000, ownedByNode: false },
    resources: createResourceCalculator(settings.capacity, isLocal ? settings.reserve : NO_RESERVE),
    conditions: ({ memory }) =>
      isLocal
        ? [
            ...STANDING_CONDITIONS,
            computeMemoryCondition(memory),
            ...computeDiskConditions(settings.dataFolder),
            computeKernelCondition(),
          ]
        : STANDING_CONDITIONS,
    ready: (problem) =>
      problem ? { reason: 'AgentNotReady', message: problem } : { reason: 'AgentReady', message: 'Agent is ready' },

    takeOver({ metadata, spec }) {
      const owner = metadata.labels?.[LABEL.domain] ?? domainId;
      if (owner !== domainId) {
        throw new UserError(`node ${name} belongs to the domain ${owner}, not ${domainId}; choose another --node-name`);
      }
      const taints = spec?.taints ?? [];
      const isTainted = taints.some(({ key }) => key === TAINT.key);
      if (isTainted && !spec?.unschedulable) return undefined;
      return { spec: { unschedulable: null, taints: isTainted ? undefined : [...taints, TAINT] } };
    },
    async onExit(client, signal) {
      const cordon = { reason: 'AgentExit', message: 'Node not ready due to agent exited' };
      if (settings.keepNodeOnExit || runtime === 'containerd') return { cordon };
      // Kubernetes removes the pods of a Node that is deleted.
      const query = { fieldSelector: fieldIs('spec.nodeName', name), limit: 1 };
      const { items } = await client.get<{ items: unknown[] }>(apiPath('v1', 'pods', domainId), { query, signal });
      return items.length > 0 ? { cordon } : 'delete';
    },
  };
}

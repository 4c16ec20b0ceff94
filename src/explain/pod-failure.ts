// Why a node failed a pod. The reasons, and the words of an eviction, are kubelet's.
import type { PodStatus } from '../kube/types.js';
import { type Finding, listEvidence } from './finding.js';

const AGAIN = 'Fix what the message names, then create the pod again.';

/** The first that matches `REASON: MESSAGE` counts. `$1` in a summary is the pattern's first group. */
const RULES: [cause: string, pattern: RegExp, summary: string, advice: string][] = [
  [
    'deadline',
    /^DeadlineExceeded/,
    'The pod ran past its deadline.',
    'Raise activeDeadlineSeconds, which also counts the time before its containers start.',
  ],
  [
    'node-pressure',
    /^Evicted: .*had condition: \[(.*)\]/,
    'The node refused the pod because it is under $1.',
    'Free memory or disk space on the node, then create the pod again.',
  ],
  [
    'evicted',
    /^Evicted: .*low on resource: ([\w-]+)/,
    'The pod was evicted because the node ran low on $1.',
    'Request what the pod really uses, so that others go first, or give the node more.',
  ],
  [
    'storage-limit',
    /^Evicted: .*exceed/,
    'The pod was evicted because it wrote more than its limit on storage.',
    "Raise the ephemeral-storage limit or the volume's sizeLimit. Logs count too.",
  ],
  [
    'no-room',
    /^OutOfpods/,
    'The node already runs as many pods as it takes.',
    'Wait for others to end, or raise --max-pods. Then create the pod again.',
  ],
  [
    'no-room',
    /^OutOf(\S+):/,
    'The node has too little $1 left for what the pod requests.',
    'Lower the request, or wait for other pods to end. Then create the pod again.',
  ],
  [
    'port-taken',
    /^NodePorts/,
    'Another pod on this node has one of the host ports that this one asks for.',
    'Choose another hostPort, or end that pod.',
  ],
  [
    'placement',
    /^(?:NodeAffinity|PodOS)/,
    'The pod asks for a node with other labels or another operating system.',
    'Correct its nodeSelector or affinity. "agent meta node" shows this node\'s labels.',
  ],
  [
    'taint',
    /^TaintToleration/,
    'The pod does not tolerate a taint of this node.',
    'Add a toleration. "agent meta node" shows the taints.',
  ],
  [
    'policy',
    /^(?:Forbidden|SysctlForbidden)/,
    "The node's policy forbids something that the pod asks for.",
    'Remove it from the pod, or ask this machine\'s owner to change the section "policy" of the configuration.',
  ],
  [
    'unsupported',
    /^(?:Unsupported|AppArmor)/,
    'The pod asks for something that this node does not support.',
    'Remove it, or use another node.',
  ],
  ['refused', /Pod was rejected/, 'The node refused the pod.', AGAIN],
  ['failed', /^([^:]+)/, 'The pod was failed with the reason $1.', AGAIN],
];

export function diagnosePodFailure({ reason, message = '' }: PodStatus): Finding | undefined {
  for (const [cause, pattern, summary, advice] of reason ? RULES : []) {
    const [match, name = ''] = pattern.exec(`${reason}: ${message}`) ?? [];
    if (match) return { cause, summary: summary.replace('$1', () => name), advice, evidence: listEvidence(message) };
  }
  return undefined;
}

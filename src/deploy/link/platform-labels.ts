import { LABEL, toLabelValue } from '../labels.js';
import { addLabels, getPodTemplate, type Manifest } from '../manifest.js';

export interface LabelFacts {
  agentVersion: string;
  clusterId: string;
  /** The environment's. */
  namespace: string;
  ownNamespace: string;
}

const WORKLOADS = ['Deployment', 'StatefulSet', 'DaemonSet', 'Job', 'CronJob'];

/** Labels an object from an environment's repository as the platform expects. */
export function addPlatformLabels(object: Manifest, commit: string, facts: LabelFacts): void {
  addLabels(object, { [LABEL.agent]: toLabelValue(facts.agentVersion), ...chooseKindLabels(object, facts) });
  const template = WORKLOADS.includes(object.kind) && getPodTemplate(object);
  if (!template) return;
  addLabels(template, {
    [LABEL.parentWorkload]: object.kind,
    [LABEL.parentWorkloadName]: toLabelValue(object.metadata.name),
    // A Job's template cannot be changed, and its file's commit can.
    ...(object.kind !== 'Job' && { [LABEL.commit]: toLabelValue(commit) }),
  });
}

function chooseKindLabels({ kind, metadata }: Manifest, facts: LabelFacts): Record<string, string> {
  const { clusterId, namespace, ownNamespace } = facts;
  const name = toLabelValue(metadata.name);
  switch (kind) {
    case 'Service':
    case 'Ingress':
      return { [LABEL.network]: kind.toLowerCase() };
    case 'PersistentVolumeClaim':
      return { [LABEL.claim]: `pvc-cluster-${clusterId}`, [LABEL.name]: name };
    case 'PersistentVolume':
      return { [LABEL.volume]: `pv-cluster-${clusterId}`, [LABEL.environment]: namespace, [LABEL.name]: name };
    case 'C7NHelmRelease':
      return namespace === ownNamespace ? { [LABEL.releaseCluster]: clusterId } : {};
    default:
      return WORKLOADS.includes(kind) ? { [LABEL.workload]: kind } : {};
  }
}

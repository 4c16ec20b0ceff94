import type { Deployer } from '../deployer.js';
import { toCollection } from '../kinds.js';
import { LABEL, labelValue } from '../labels.js';
import type { Stamp } from './post-render.js';
import type { ReleaseRequest } from './request.js';

export const SCALABLE = ['Deployment', 'StatefulSet', 'ReplicaSet'] as const;

/** What the post-renderer is to add to a release. */
export async function stampFor(
  request: ReleaseRequest,
  { deployer, agentVersion }: { deployer: Deployer; agentVersion: string },
): Promise<Stamp> {
  const labels = readLabels({
    [LABEL.release]: request.releaseName,
    [LABEL.chart]: request.chartName,
    [LABEL.chartVersion]: request.chartVersion,
    [LABEL.agent]: agentVersion,
  });
  const podLabels = readLabels({
    [LABEL.commit]: request.commit,
    [LABEL.command]: request.command,
    [LABEL.v1Command]: request.v1Command,
    [LABEL.appServiceId]: request.appServiceId,
    [LABEL.v1AppServiceId]: request.v1AppServiceId,
  });
  const replicas: Stamp['replicas'] = {};
  for (const kind of request.replicasStrategy === 'replicas' ? SCALABLE : []) {
    const selector = `${LABEL.release}=${labels[LABEL.release]}`;
    for (const { metadata, spec } of await deployer.list(toCollection(kind, request.namespace), selector)) {
      replicas[`${kind}/${metadata.name}`] = spec?.replicas ?? 1;
    }
  }
  return { labels, podLabels, replicas, imagePullSecrets: request.imagePullSecrets.map(({ name }) => name) };
}

function readLabels(values: Record<string, string | number | bigint>): Record<string, string> {
  return Object.fromEntries(Object.entries(values).map(([name, value]) => [name, labelValue(String(value))]));
}

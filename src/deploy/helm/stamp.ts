import type { Deployer } from '../deployer.js';
import { LABEL, toLabelValue } from '../labels.js';
import type { Manifest } from '../manifest.js';
import { getChartReplicas, isScalable, type Stamp } from './post-render.js';
import type { ReleaseRequest } from './request.js';

/** What the post-renderer is to add to a release. `previous` is the manifest of the revision that is being upgraded. */
export async function buildStamp(
  request: ReleaseRequest,
  previous: Manifest[],
  { deployer, agentVersion }: { deployer: Deployer; agentVersion: string },
): Promise<Stamp> {
  const labels = toLabels({
    [LABEL.release]: request.releaseName,
    [LABEL.chart]: request.chartName,
    [LABEL.chartVersion]: request.chartVersion,
    [LABEL.agent]: agentVersion,
  });
  const podLabels = toLabels({
    [LABEL.commit]: request.commit,
    [LABEL.command]: request.command,
    [LABEL.v1Command]: request.v1Command,
    [LABEL.appServiceId]: request.appServiceId,
    [LABEL.v1AppServiceId]: request.v1AppServiceId,
  });
  const replicas: Stamp['replicas'] = {};
  for (const workload of request.replicasStrategy === 'values' ? [] : previous.filter(isScalable)) {
    const { apiVersion, kind } = workload;
    const { name, namespace } = workload.metadata;
    const live = await deployer.find({ apiVersion, kind, namespace: namespace || request.namespace }, name);
    const whileChartSays = request.replicasStrategy === 'replicas' ? undefined : getChartReplicas(workload);
    if (live) replicas[`${kind}/${name}`] = { live: live.spec?.replicas ?? 1, whileChartSays };
  }
  return { labels, podLabels, replicas, imagePullSecrets: request.imagePullSecrets.map(({ name }) => name) };
}

function toLabels(values: Record<string, string | number | bigint>): Record<string, string> {
  return Object.fromEntries(Object.entries(values).map(([name, value]) => [name, toLabelValue(String(value))]));
}

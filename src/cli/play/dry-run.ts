import { decide, requireAllowed } from '../../admission/gate.js';
import { checkOperatingSystem } from '../../admission/placement.js';
import type { Config } from '../../config/config.js';
import { UserError } from '../../errors/errors.js';
import type { Pod } from '../../kube/types.js';
import { PodRefusal } from '../../pod-api/plugin.js';
import { allContainers } from '../../pod-api/pod.js';
import { absentSource } from '../../pod-api/source.js';
import { createPod, type Declared, getObjectKey, isWorkload } from '../../sources/manifests/declared.js';
import { createSamplePod } from '../../sources/workloads/reconcile.js';
import { countPods } from '../../sources/workloads/workload.js';
import { print, table } from '../output.js';
import { makesPods } from './inputs.js';
import type { Screen } from './screen.js';

/** Lists the objects, and fails if this machine's settings would refuse a pod of theirs. Nothing is made or fetched. */
export async function describePlay(objects: Declared[], config: Config, screen: Screen): Promise<number> {
  const keys = new Set(objects.map(({ key }) => key));
  const faults: string[] = [];
  for (const declared of objects) {
    const pod = findSample(declared, config.node.name);
    if (!pod) continue;
    const subject = `${declared.place}: ${declared.key}`;
    try {
      await admit(pod, config);
    } catch (error) {
      if (!(error instanceof PodRefusal)) throw error;
      faults.push(`${subject} would be refused: ${error.message}`);
    }
    for (const key of listNeeded(pod)) {
      if (!keys.has(key)) screen.say('warning', `${subject} needs ${key}, which is not in these manifests`);
    }
  }
  if (faults.length > 0) throw new UserError(faults.join('\n'));
  const rows = objects.map((it) => [
    it.kind,
    it.object.metadata.namespace ?? '',
    it.object.metadata.name,
    describePods(it),
  ]);
  print(table([['KIND', 'NAMESPACE', 'NAME', 'PODS'], ...rows]));
  return 0;
}

/** As a node with no plugins would, whatever room it has. */
async function admit(pod: Pod, { node, policy, runtime }: Config): Promise<void> {
  const ignore = (): void => {};
  const facts = { name: node.name, ip: '', labels: {}, taints: [], allocatable: {}, pressures: [] };
  const gate = {
    policy,
    plugins: [],
    hooks: {},
    node: facts,
    record: ignore,
    isForwarded: runtime.kind === 'kubernetes',
  };
  const objects = absentSource('play').openObjects(pod, ignore);
  requireAllowed(
    await decide({ stage: 'admission', pod, objects, resolveImage: async ({ image = '' }) => image }, gate),
  );
  checkOperatingSystem(pod);
}

function findSample(declared: Declared, nodeName: string): Pod | undefined {
  if (isWorkload(declared)) return createSamplePod(declared, nodeName);
  return declared.kind === 'Pod' ? createPod(declared.object, nodeName) : undefined;
}

function describePods(declared: Declared): string {
  if (!isWorkload(declared)) return declared.kind === 'Pod' ? '1' : '';
  const count = makesPods(declared) ? countPods(declared.object) : 0;
  return declared.object.kind === 'CronJob' ? `${count} at ${declared.object.spec.schedule}` : String(count);
}

/** The keys of the ConfigMaps and Secrets without which the pod cannot start. */
function listNeeded({ metadata, spec }: Pod): Set<string> {
  const volumes = (spec.volumes ?? []).flatMap(({ configMap, secret, projected }) => [
    { configMap, secret: secret && { ...secret, name: secret.secretName } },
    ...(projected?.sources ?? []),
  ]);
  const variables = allContainers(spec).flatMap(({ env = [], envFrom = [] }) => [
    ...env.map(({ valueFrom }) => ({ configMap: valueFrom?.configMapKeyRef, secret: valueFrom?.secretKeyRef })),
    ...envFrom.map(({ configMapRef, secretRef }) => ({ configMap: configMapRef, secret: secretRef })),
  ]);
  const keys = [...volumes, ...variables].flatMap(({ configMap, secret }) =>
    Object.entries({ ConfigMap: configMap, Secret: secret }).flatMap(([kind, reference]) =>
      reference?.name && !reference.optional ? getObjectKey(kind, metadata.namespace, reference.name) : [],
    ),
  );
  return new Set(keys);
}

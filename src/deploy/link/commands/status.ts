// `resource_status_sync`: the platform asks which commit each of its objects is at.
import { isDeepStrictEqual } from 'node:util';
import * as v from 'valibot';
import { parseYamlAsync } from '../../../kube/yaml.js';
import type { Cluster } from '../../deploy.js';
import { Id, Name, OptionalText } from '../../helm/request.js';
import { toReleaseRequest } from '../../helm/resource.js';
import { type Kind, toCollection } from '../../kinds.js';
import { LABEL } from '../../labels.js';
import type { Manifest } from '../../manifest.js';
import { getCluster, isOutage, type Link } from '../context.js';
import { type Handlers, requireNamespace } from '../dispatcher.js';

const Question = v.object({
  resourceType: v.string(),
  resourceName: Name,
  commit: OptionalText,
  id: Id,
  namespace: OptionalText,
});

type Question = v.InferOutput<typeof Question>;

const KINDS = new Map<string, Kind>([
  ['instance', 'C7NHelmRelease'],
  ['service', 'Service'],
  ['ingress', 'Ingress'],
  ['certificate', 'Certificate'],
  ['configmap', 'ConfigMap'],
  ['secret', 'Secret'],
  ['persistentvolume', 'PersistentVolume'],
  ['persistentvolumeclaim', 'PersistentVolumeClaim'],
  ['deployment', 'Deployment'],
  ['statefulset', 'StatefulSet'],
  ['job', 'Job'],
  ['cronjob', 'CronJob'],
  ['daemonset', 'DaemonSet'],
]);

export function statusCommands(link: Link): Handlers {
  return {
    resource_status_sync: {
      permission: 'environments',
      async run(call): Promise<void> {
        const cluster = getCluster(link);
        const answers: object[] = [];
        for (const question of call.read(v.array(Question))) {
          const namespace = requireNamespace(call, question.namespace);
          // The platform fails a deployment whose answer has no commit. It repeats a question that gets no answer.
          const answer = { ...question, commit: undefined };
          try {
            answers.push({ ...answer, ...(await lookUp(cluster, { ...question, namespace })) });
          } catch (error) {
            if (!isOutage(error)) answers.push(answer);
          }
        }
        if (answers.length > 0) call.reply(answers);
      },
    },
  };
}

async function lookUp(cluster: Cluster, question: Question): Promise<object | undefined> {
  const kind = KINDS.get(question.resourceType);
  type Found = Manifest & { status?: { phase?: string } };
  const find = (wanted: Kind): Promise<Found | undefined> =>
    cluster.deployer.find<Found>(toCollection(wanted, question.namespace), question.resourceName);
  const secret = kind === 'Certificate' ? await find('Secret') : undefined;
  // Given its commit, the platform calls a certificate active. Its Secret has the same name, and exists once it is issued.
  if (kind === 'Certificate' && !secret) return undefined;
  // An uploaded certificate is only a Secret, and the cluster need not have cert-manager.
  const object = secret?.metadata.labels?.[LABEL.uploadedCertificate] ? secret : kind && (await find(kind));
  if (!object) return undefined;
  const commit = object.metadata.annotations?.[LABEL.commit];
  if (kind === 'C7NHelmRelease' && commit === question.commit && !(await isDeployed(cluster, object))) return undefined;
  return { commit, resourceStatus: object.status?.phase };
}

async function isDeployed({ releases }: Cluster, object: Manifest): Promise<boolean> {
  const request = toReleaseRequest(object);
  const release = await releases.find(request);
  if (release?.info.status !== 'deployed') return false;
  if (request.chartVersion && release.chart.metadata.version !== request.chartVersion) return false;
  const [values] = await parseYamlAsync(request.values, 'values', { repeatedKeys: true });
  // Helm reads every number in values as a double.
  const rounded = JSON.stringify(release.config ?? {}, (_, item) => (typeof item === 'bigint' ? Number(item) : item));
  return isDeepStrictEqual(values?.value ?? {}, JSON.parse(rounded));
}

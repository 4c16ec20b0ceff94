// `resource_status_sync`: the platform asks which commit each of its objects is at.

import { isDeepStrictEqual } from 'node:util';
import * as v from 'valibot';
import { isOutage } from '../../../kube/errors.js';
import { parseYamlAsync } from '../../../kube/yaml.js';
import type { Cluster } from '../../deploy.js';
import { Id, Name, OptionalText } from '../../helm/request.js';
import { toReleaseRequest } from '../../helm/resource.js';
import { type Kind, toCollection } from '../../kinds.js';
import { LABEL } from '../../labels.js';
import type { Manifest } from '../../manifest.js';
import { getCluster, type Link } from '../context.js';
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

type Found = Manifest & { spec?: { secretName?: string }; status?: { phase?: string } };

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
  const object =
    kind === 'Certificate' ? await findIssued(cluster, question) : kind && (await find(cluster, kind, question));
  if (!object) return undefined;
  const commit = object.metadata.annotations?.[LABEL.commit];
  if (kind === 'C7NHelmRelease' && commit === question.commit && !(await isDeployed(cluster, object))) return undefined;
  return { commit, resourceStatus: object.status?.phase };
}

function find({ deployer }: Cluster, kind: Kind, { namespace, resourceName }: Question): Promise<Found | undefined> {
  return deployer.find<Found>(toCollection(kind, namespace), resourceName);
}

/** Given its commit, the platform calls a certificate active. It is so once its Secret exists. */
async function findIssued(cluster: Cluster, question: Question): Promise<Found | undefined> {
  // An uploaded certificate is only a Secret, and the cluster need not have cert-manager.
  const namesake = await find(cluster, 'Secret', question);
  if (namesake?.metadata.labels?.[LABEL.uploadedCertificate]) return namesake;
  const certificate = await find(cluster, 'Certificate', question);
  const resourceName = certificate?.spec?.secretName;
  const secret = resourceName ? await find(cluster, 'Secret', { ...question, resourceName }) : namesake;
  return secret && certificate;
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

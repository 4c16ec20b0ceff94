// Pods made from a template, with the names and labels that Kubernetes' controllers give them.
import { sha256 } from '../../host/sha256.js';
import type { Pod, PodSpec } from '../../kube/types.js';
import { allContainers } from '../../pod-api/pod.js';
import { timestamp } from '../../time/timestamp.js';
import type { JobRecord, OwnedPod, WorkloadRecord } from './record.js';
import type { Facts } from './round.js';
import type { DeclaredWorkload, PodTemplate, Replicated, StatefulSet } from './workload.js';

/** No vowels, so that no word comes about. */
const SUFFIX_ALPHABET = 'bcdfghjklmnpqrstvwxz2456789';
const SUFFIX_LENGTH = 5;
const MAX_NAME_LENGTH = 63;
const COMPLETION_INDEX = 'batch.kubernetes.io/job-completion-index';

type CreationFacts = Pick<Facts, 'now' | 'nodeName' | 'newUid'>;
type Owner = Pick<WorkloadRecord, 'kind' | 'namespace' | 'name' | 'uid'>;

interface Additions {
  /** The first is its controller. */
  owners: Owner[];
  name(uid: string): string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  spec?: Partial<PodSpec>;
}

/** A name as `generateName` gives it. The same seed gives the same name. */
export function generateName(prefix: string, seed: string): string {
  const bytes = Buffer.from(sha256(seed), 'hex').subarray(0, SUFFIX_LENGTH);
  const suffix = [...bytes].map((byte) => SUFFIX_ALPHABET[byte % SUFFIX_ALPHABET.length]).join('');
  return prefix.slice(0, MAX_NAME_LENGTH - SUFFIX_LENGTH) + suffix;
}

export function createReplica(
  owner: Owner,
  { object, revision }: DeclaredWorkload<Replicated>,
  facts: CreationFacts,
): OwnedPod {
  const hash = revision.slice(0, 10);
  const isDeployment = object.kind === 'Deployment';
  const pod = instantiate(object.spec.template, facts, {
    owners: [owner],
    name: (uid) => generateName(isDeployment ? `${owner.name}-${hash}-` : `${owner.name}-`, uid),
    labels: isDeployment ? { 'pod-template-hash': hash } : {},
  });
  return { pod, revision };
}

export function createStatefulPod(
  owner: Owner,
  { object, revision }: DeclaredWorkload<StatefulSet>,
  index: number,
  facts: CreationFacts,
): OwnedPod {
  const { template, serviceName, volumeClaimTemplates = [] } = object.spec;
  const name = `${owner.name}-${index}`;
  const claims = volumeClaimTemplates.map(({ metadata }) => ({
    name: metadata.name,
    persistentVolumeClaim: { claimName: `${metadata.name}-${name}` },
  }));
  const others = (template.spec.volumes ?? []).filter((volume) => !claims.some((claim) => claim.name === volume.name));
  const pod = instantiate(template, facts, {
    owners: [owner],
    name: () => name,
    labels: { 'statefulset.kubernetes.io/pod-name': name, 'apps.kubernetes.io/pod-index': String(index) },
    spec: { hostname: name, ...(serviceName && { subdomain: serviceName }), volumes: [...claims, ...others] },
  });
  return { pod, revision, index };
}

export function createJobPod(
  owner: Owner,
  { name, uid, revision }: Pick<JobRecord, 'name' | 'uid' | 'revision'>,
  template: PodTemplate,
  index: number | undefined,
  facts: CreationFacts,
): OwnedPod {
  const owners: Owner[] = [{ ...owner, kind: 'Job', name, uid }, ...(owner.kind === 'CronJob' ? [owner] : [])];
  const labels = {
    'batch.kubernetes.io/job-name': name,
    'batch.kubernetes.io/controller-uid': uid,
    'job-name': name,
    'controller-uid': uid,
  };
  if (index === undefined) {
    return {
      pod: instantiate(template, facts, { owners, name: (seed) => generateName(`${name}-`, seed), labels }),
      revision,
    };
  }

  const tail = `-${index}-`;
  const prefix = name.slice(0, MAX_NAME_LENGTH - SUFFIX_LENGTH - tail.length) + tail;
  const marks = { [COMPLETION_INDEX]: String(index) };
  const pod = instantiate(template, facts, {
    owners,
    name: (seed) => generateName(prefix, seed),
    labels: { ...labels, ...marks },
    annotations: marks,
    spec: { hostname: `${name}-${index}` },
  });
  for (const container of allContainers(pod.spec)) {
    if (container.env?.some((variable) => variable.name === 'JOB_COMPLETION_INDEX')) continue;
    container.env = [...(container.env ?? []), { name: 'JOB_COMPLETION_INDEX', value: String(index) }];
  }
  return { pod, revision, index };
}

function instantiate(template: PodTemplate, facts: CreationFacts, additions: Additions): Pod {
  const { owners, labels, annotations, spec } = additions;
  const uid = facts.newUid();
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: {
      name: additions.name(uid),
      namespace: owners[0]?.namespace ?? 'default',
      uid,
      creationTimestamp: timestamp(facts.now),
      labels: { ...template.metadata?.labels, ...labels },
      annotations: { ...template.metadata?.annotations, ...annotations },
      ownerReferences: owners.map(({ kind, name, uid }, place) => ({
        apiVersion: getApiVersion(kind),
        kind,
        name,
        uid,
        controller: place === 0,
      })),
    },
    spec: structuredClone({ nodeName: facts.nodeName, ...template.spec, ...spec }),
  };
}

function getApiVersion(kind: Owner['kind']): string {
  if (kind === 'ReplicationController') return 'v1';
  return kind.endsWith('Job') ? 'batch/v1' : 'apps/v1';
}

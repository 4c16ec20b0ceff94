// Runs the checks. The result has the shape that Choerodon's platform takes (Polaris output 1.0).
import * as v from 'valibot';
import type { Container, PodSpec } from '../../kube/types.js';
import { timestamp } from '../../time/timestamp.js';
import { getObjectKey, getPodTemplate, isWorkload, type Manifest } from '../manifest.js';
import { checkShape } from '../shape.js';
import { type Check, CONTAINER_CHECKS, POD_CHECKS, type Severity } from './checks.js';
import type { AuditPolicy } from './policy.js';

export interface Finding {
  id: string;
  message: string;
  success: boolean;
  severity: Severity;
  category: string;
}

type Findings = Record<string, Finding>;

export interface WorkloadResult {
  name: string;
  namespace: string;
  kind: string;
  results: Findings;
  podResult: { name: string; results: Findings; containerResults: { name: string; results: Findings }[] };
}

export interface AuditSource {
  type: 'Cluster' | 'Path';
  name: string;
  objects: Manifest[];
  /** The API server's. */
  version?: string;
  /** Why some of it could not be read. */
  problems?: string[];
}

export interface AuditResult {
  summary: { successes: number; warnings: number; errors: number };
  auditData: {
    polarisOutputVersion: '1.0';
    auditTime: string;
    sourceType: string;
    sourceName: string;
    displayName: string;
    clusterInfo: Record<string, string | number>;
    results: WorkloadResult[];
  };
}

/** What `clusterInfo` counts. The platform reads `cronCobs` in this spelling. */
const COUNTED_KINDS = {
  nodes: 'Node',
  pods: 'Pod',
  namespaces: 'Namespace',
  deployments: 'Deployment',
  statefulSets: 'StatefulSet',
  daemonSets: 'DaemonSet',
  jobs: 'Job',
  cronCobs: 'CronJob',
  replicationControllers: 'ReplicationController',
} as const;

/** As much of a pod as the checks walk through. Files have not been through an API server's validation. */
const ContainerShape = v.looseObject({
  name: v.string(),
  image: v.nullish(v.string()),
  ports: v.nullish(v.array(v.looseObject({}))),
  securityContext: v.nullish(
    v.looseObject({ capabilities: v.nullish(v.looseObject({ add: v.nullish(v.array(v.string())) })) }),
  ),
});
const PodShape = v.looseObject({
  containers: v.array(ContainerShape),
  initContainers: v.nullish(v.array(ContainerShape)),
});

export function audit(source: AuditSource, policy: AuditPolicy): AuditResult {
  const { objects } = source;
  const keys = new Set(objects.map((object) => getObjectKey(object, object.metadata.namespace)));
  const results = objects.flatMap((object) => {
    const pod = policy.controllersToScan.includes(object.kind) && !isManaged(object, keys) && getPodSpec(object);
    return pod ? [auditWorkload(object, pod, policy)] : [];
  });
  const findings = results.flatMap(listFindings).map(({ finding }) => finding);
  const failed = (severity: Severity): number => findings.filter((f) => !f.success && f.severity === severity).length;
  const counts = Object.entries(COUNTED_KINDS).map(([name, kind]) => [
    name,
    objects.filter((object) => object.kind === kind).length,
  ]);
  return {
    summary: {
      successes: findings.filter(({ success }) => success).length,
      warnings: failed('warning'),
      errors: failed('error'),
    },
    auditData: {
      polarisOutputVersion: '1.0',
      auditTime: timestamp(),
      sourceType: source.type,
      sourceName: source.name,
      displayName: policy.displayName,
      clusterInfo: { version: source.version ?? 'unknown', ...Object.fromEntries(counts) },
      results,
    },
  };
}

/** A workload's findings in one list. Those of the pod as a whole have no container. */
export function listFindings({ podResult }: WorkloadResult): { container?: string; finding: Finding }[] {
  return [
    ...Object.values(podResult.results).map((finding) => ({ finding })),
    ...podResult.containerResults.flatMap(({ name, results }) =>
      Object.values(results).map((finding) => ({ container: name, finding })),
    ),
  ];
}

/** The pod that an object runs, if it runs any. Fails if that is malformed, naming `file`. */
export function getPodSpec(object: Manifest, file = 'the cluster'): PodSpec | undefined {
  const holder = object.kind === 'Pod' && object.apiVersion === 'v1' ? object : getPodTemplate(object);
  if (!holder) return undefined;
  checkShape(PodShape, holder.spec ?? {}, () => `${file}: the pod of ${object.kind} ${object.metadata.name}`);
  return holder.spec as PodSpec;
}

/** What a built-in workload made is audited through that workload, if that is among the objects with these `keys`. */
function isManaged({ metadata: { ownerReferences, namespace } }: Manifest, keys: Set<string>): boolean {
  const owner = Array.isArray(ownerReferences) ? ownerReferences.find((each) => each?.controller) : undefined;
  if (!owner) return false;
  const maker = { apiVersion: String(owner.apiVersion), kind: owner.kind, metadata: { name: owner.name } };
  return isWorkload(maker) && keys.has(getObjectKey(maker, namespace));
}

function auditWorkload(object: Manifest, pod: PodSpec, policy: AuditPolicy): WorkloadResult {
  const { kind, metadata } = object;
  const run = <Subject>(checks: Record<string, Check<Subject>>, subject: Subject): Findings => {
    const findings: Findings = {};
    for (const [id, check] of Object.entries(checks)) {
      const severity = policy.checks ? (policy.checks[id] ?? 'ignore') : check.severity;
      if (severity === 'ignore' || check.appliesTo?.(subject) === false || isExempt(object, id, policy)) continue;
      const success = check.passes(subject);
      findings[id] = { id, message: check.messages[success ? 0 : 1], success, severity, category: check.category };
    }
    return findings;
  };
  const auditContainers = (containers: Container[], isInit: boolean): WorkloadResult['podResult']['containerResults'] =>
    containers.map((container) => ({
      name: container.name,
      results: run(CONTAINER_CHECKS, { container, pod, kind, isInit }),
    }));
  return {
    name: metadata.name,
    namespace: metadata.namespace ?? '',
    kind,
    results: {},
    podResult: {
      name: metadata.name,
      results: run(POD_CHECKS, pod),
      containerResults: [...auditContainers(pod.initContainers ?? [], true), ...auditContainers(pod.containers, false)],
    },
  };
}

function isExempt({ metadata }: Manifest, id: string, policy: AuditPolicy): boolean {
  return policy.exemptions.some(
    ({ rules, namespace, controllerNames }) =>
      (rules?.includes(id) ?? true) &&
      (namespace === undefined || namespace === metadata.namespace) &&
      (controllerNames?.some((prefix) => metadata.name.startsWith(prefix)) ?? true),
  );
}

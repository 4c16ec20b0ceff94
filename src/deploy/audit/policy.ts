// Which checks count, how much, and for which workloads: a Polaris configuration file.
import { readFileSync } from 'node:fs';
import * as v from 'valibot';
import { errorMessage, UserError } from '../../errors/errors.js';
import { parseYaml } from '../../kube/yaml.js';
import { checkShape } from '../shape.js';
import { CHECK_IDS, type Severity } from './checks.js';

export const AUDITED_KINDS = [
  'Deployment',
  'StatefulSet',
  'DaemonSet',
  'Job',
  'CronJob',
  'ReplicationController',
  'ReplicaSet',
  'Pod',
] as const;

export interface AuditPolicy {
  displayName: string;
  /** If given, the checks that it leaves out are not run. */
  checks?: Record<string, Severity>;
  controllersToScan: readonly string[];
  exemptions: { controllerNames?: string[]; namespace?: string; rules?: string[] }[];
}

export const DEFAULT_POLICY: AuditPolicy = {
  displayName: 'choerodon-polaris',
  controllersToScan: AUDITED_KINDS,
  exemptions: [],
};

const CheckId = v.picklist(CHECK_IDS, 'is not a check; docs/audit.md lists them');
const KindName = v.pipe(
  v.string(),
  v.toLowerCase(),
  // Polaris takes plurals, and calls a Pod a NakedPod.
  v.transform((name) => AUDITED_KINDS.find((kind) => kind.toLowerCase() === name.replace(/^naked(?=pod)|s$/g, ''))),
  v.picklist(AUDITED_KINDS, `must be one of ${AUDITED_KINDS.join(', ')}`),
);
const SeverityName = v.pipe(
  v.string(),
  v.toLowerCase(),
  // Later versions of Polaris say `danger`.
  v.transform((name) => (name === 'danger' ? 'error' : name)),
  v.picklist(['error', 'warning', 'ignore'], 'must be error, warning or ignore'),
);
const Exemption = v.strictObject({
  controllerNames: v.optional(v.array(v.string())),
  namespace: v.optional(v.string()),
  rules: v.optional(v.array(CheckId)),
});
const PolicyFile = v.strictObject({
  displayName: v.nullish(v.string(), DEFAULT_POLICY.displayName),
  checks: v.optional(v.record(CheckId, SeverityName)),
  controllersToScan: v.nullish(v.array(KindName), [...AUDITED_KINDS]),
  exemptions: v.nullish(v.array(Exemption), []),
  disallowExemptions: v.nullish(v.boolean(), false),
});

export function readPolicy(path: string | undefined): AuditPolicy {
  if (path === undefined) return DEFAULT_POLICY;
  let content: Buffer;
  try {
    content = readFileSync(path);
  } catch (error) {
    throw new UserError(`cannot read the audit configuration: ${errorMessage(error)}`, { cause: error });
  }
  const [document, second] = parseYaml(content, path);
  if (second) throw new UserError(`${second.locate()}: a second document; an audit configuration has only one`);
  if (!document) return DEFAULT_POLICY;
  const { disallowExemptions, ...policy } = checkShape(PolicyFile, document.value, (field) => document.locate(field));
  return disallowExemptions ? { ...policy, exemptions: [] } : policy;
}

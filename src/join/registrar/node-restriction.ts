// Kubernetes' NodeRestriction plugin applies only to users named `system:node:…`, and a joined node is a service
// account. RBAC cannot limit fields, so an admission policy holds joined nodes to the plugin's rules.
import { UserError } from '../../errors/errors.js';
import { apply } from '../../kube/apply.js';
import type { KubeClient } from '../../kube/client.js';
import { hasStatus } from '../../kube/errors.js';
import { apiPath } from '../../kube/paths.js';
import { sleep } from '../../time/timers.js';
import { KUBELET_LABELS, KUBERNETES_LABELS } from '../node-labels.js';

const API_VERSION = 'admissionregistration.k8s.io/v1';
const PROBE_REFUSED = 'the restriction of joined nodes is in force';
const PROBE_ATTEMPTS = 300;
const PROBE_INTERVAL_MS = 100;

const isUnchanged = (field: string): string => `oldObject == null || object.${field} == oldObject.${field}`;
const onlyFor = (resource: string, rule: string): string => `request.resource.resource != '${resource}' || (${rule})`;

const VARIABLES = {
  labels: 'object.metadata.?labels.orValue({})',
  oldLabels: 'oldObject == null ? {} : oldObject.metadata.?labels.orValue({})',
  changed: `variables.labels.filter(key, variables.labels[?key] != variables.oldLabels[?key])
    + variables.oldLabels.filter(key, !(key in variables.labels))`,
  reserved: `variables.changed.filter(key, key.matches(r'${KUBERNETES_LABELS}') && !key.matches(r'${KUBELET_LABELS}'))`,
};

const VALIDATIONS = [
  {
    expression: onlyFor('nodes', 'size(variables.reserved) == 0'),
    messageExpression: `'a node may not set or remove its label ' + variables.reserved[0] + '; leave that to an administrator'`,
  },
  { expression: onlyFor('nodes', isUnchanged('spec.?taints')), message: 'a node may not change its taints' },
  {
    expression: onlyFor('nodes', isUnchanged('metadata.?ownerReferences')),
    message: 'a node may not change its owners',
  },
  {
    expression: onlyFor(
      'nodes',
      `!has(object.spec.configSource) || oldObject != null && (${isUnchanged('spec.?configSource')})`,
    ),
    message: 'a node may not set its configSource',
  },
  {
    // The account's name does not say which node it is. Its right over that Node does.
    expression: onlyFor(
      'pods',
      `authorizer.group('').resource('nodes').name(oldObject.spec.?nodeName.orValue('')).check('patch').allowed()`,
    ),
    message: 'a node may change or delete only the pods that are bound to it',
  },
  {
    expression: onlyFor('pods', 'object == null || size(variables.changed) == 0'),
    message: "a node may not change a pod's labels",
  },
  ...['resourceClaimStatuses', 'extendedResourceClaimStatus'].map((field) => ({
    expression: onlyFor('pods', `object == null || ${isUnchanged(`?status.?${field}`)}`),
    message: `a node may not change a pod's ${field}`,
  })),
  {
    // An unbound token would outlast the node's revocation. A policy cannot look up the pod to see whose it is.
    expression: onlyFor(
      'serviceaccounts',
      `request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':' + request.name
        || object.spec.?boundObjectRef.?kind.orValue('') == 'Pod' && object.spec.boundObjectRef.?uid.orValue('') != ''`,
    ),
    message: "a node may get another account's token only if it is bound to a pod, by name and UID",
  },
];

/** Restricts every service account of `namespace`, and resolves once the API server enforces that. */
export async function restrictNodes(client: KubeClient, namespace: string, signal: AbortSignal): Promise<void> {
  const name = `skiff-node-restriction.${namespace}`;
  // The policy refuses a dry run that creates a Node of the policy's name, which shows that it is in force. The API
  // server reports only one refusal, so two policies must not refuse the same name.
  const isProbe = `request.dryRun && request.resource.resource == 'nodes' && request.name == '${name}'`;
  const validations = [{ expression: `!(${isProbe})`, message: PROBE_REFUSED }, ...VALIDATIONS];
  const rule = { apiGroups: [''], apiVersions: ['v1'] };
  const policy = {
    failurePolicy: 'Fail',
    matchConstraints: {
      resourceRules: [
        { ...rule, operations: ['CREATE', 'UPDATE'], resources: ['nodes', 'nodes/status'] },
        { ...rule, operations: ['UPDATE', 'DELETE'], resources: ['pods', 'pods/status'] },
        { ...rule, operations: ['CREATE'], resources: ['serviceaccounts/token'] },
      ],
    },
    matchConditions: [
      {
        name: 'joined-node',
        expression: `request.userInfo.username.startsWith('system:serviceaccount:${namespace}:') || (${isProbe})`,
      },
    ],
    variables: Object.entries(VARIABLES).map(([key, expression]) => ({ name: key, expression })),
    validations: validations.map((validation) => ({ ...validation, reason: 'Forbidden' })),
  };
  const specs = {
    ValidatingAdmissionPolicy: policy,
    ValidatingAdmissionPolicyBinding: { policyName: name, validationActions: ['Deny'] },
  };
  try {
    for (const [kind, spec] of Object.entries(specs)) {
      await apply(client, { apiVersion: API_VERSION, kind, metadata: { name }, spec }, { signal });
    }
  } catch (error) {
    throw hasStatus(error, 404) ? cannotRestrict('has no ValidatingAdmissionPolicy') : error;
  }
  for (let attempt = 0; attempt < PROBE_ATTEMPTS; attempt++) {
    if (await isEnforced(client, name, signal)) return;
    await sleep(PROBE_INTERVAL_MS, signal);
  }
  throw cannotRestrict(`does not enforce the ValidatingAdmissionPolicy ${name}`);
}

async function isEnforced(client: KubeClient, name: string, signal: AbortSignal): Promise<boolean> {
  try {
    await client.create(apiPath('v1', 'nodes'), { metadata: { name } }, { query: { dryRun: 'All' }, signal });
    return false;
  } catch (error) {
    if (hasStatus(error, 403) && error.message.includes(PROBE_REFUSED)) return true;
    throw error;
  }
}

function cannotRestrict(cause: string): UserError {
  return new UserError(
    `the API server ${cause}, so a joined node could give itself any label and remove its taints; ` +
      'use Kubernetes 1.30 or later with that admission plugin, or accept this with --unrestricted-nodes',
  );
}

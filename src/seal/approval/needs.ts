// The rights without which an app cannot run on this node.
import { callsOtherHost } from '../../admission/policy.js';
import { pathWithin, tryResolveLinks } from '../../host/beneath.js';
import { valueAt } from '../../kube/plain-data.js';
import type { Container, PodSpec } from '../../kube/types.js';
import type { NodeSecret } from '../../pod-api/hooks.js';
import { allContainers } from '../../pod-api/pod.js';
import { capabilityName, DEFAULT_CAPABILITIES } from '../../runtime/capabilities.js';
import type { IsolationGaps } from '../../runtime/contract.js';
import type { App } from './app.js';
import type { Right } from './approval.js';

export interface Need {
  /** Any one of these meets it. The first gives the least. */
  rights: [Right, ...Right[]];
  /** As a clause. */
  cause: string;
}

export interface NodeLimits {
  gaps: IsolationGaps;
  /** What no app may see or change with an approval alone. */
  privateFolders: string[];
}

const SECRET_NAMES: Record<NodeSecret, string> = {
  'domain-key': "the domain's private key",
  'api-token': "KusciaAPI's token",
};

export function listNeeds(app: App, secrets: NodeSecret[], { gaps, privateFolders }: NodeLimits): Need[] {
  const { spec } = app;
  const { volumes = [] } = spec;
  const containers = allContainers(spec);
  const unconfined = [
    gaps.confinement && `the seal cannot be enforced here: ${gaps.confinement}`,
    spec.hostPID && 'it asks for hostPID',
    spec.hostIPC && 'it asks for hostIPC',
    ...volumes.map(
      ({ name, image }) => image && !image.reference?.includes('@') && `the image of volume ${name} is named by a tag`,
    ),
    ...containers.map((container) => findPrivilege(spec, container)),
    ...listHostPaths(app)
      .filter((path) => privateFolders.some((folder) => overlap(tryResolveLinks(path), tryResolveLinks(folder))))
      .map((path) => `the host path ${path} has the node's approvals, keys, logs or claims`),
  ];
  const nodeNetwork = [
    spec.hostNetwork && 'it asks for hostNetwork',
    ...volumes.map(({ name, nfs, csi }) => (nfs ?? csi) && `the node would reach the storage of volume ${name} for it`),
    Object.values(app.objects ?? {}).some((each) => valueAt(each, ['nfs']) ?? valueAt(each, ['csi'])) &&
      'the node would reach the storage of a claim for it',
    containers.some(callsOtherHost) && 'a probe or hook names a host, which the node would call for it',
  ];
  const toNeeds = (causes: (string | false | undefined)[], ...rights: Need['rights']): Need[] =>
    [...new Set(causes)].flatMap((cause) => (cause ? { rights, cause } : []));
  return [
    ...secrets.flatMap((secret) => toNeeds([`a template reads ${SECRET_NAMES[secret]}`], secret)),
    ...toNeeds(nodeNetwork, 'node-network'),
    ...toNeeds([!gaps.confinement && gaps.network], 'node-network', 'unconfined'),
    ...toNeeds(unconfined, 'unconfined'),
  ];
}

/** Any of these would let a container undo its mounts or leave its network. */
function findPrivilege(spec: PodSpec, { name, securityContext = {} }: Container): string | undefined {
  const {
    privileged,
    procMount,
    capabilities,
    seccompProfile = spec.securityContext?.seccompProfile,
  } = securityContext;
  const added = capabilities?.add?.map(capabilityName).find((each) => !DEFAULT_CAPABILITIES.includes(each));
  const privilege =
    (privileged && 'privileged mode') ||
    (procMount === 'Unmasked' && 'an unmasked /proc') ||
    (seccompProfile?.type === 'Unconfined' && 'no seccomp filter') ||
    (added && `the capability ${added}`);
  return privilege ? `container ${name} asks for ${privilege}` : undefined;
}

function listHostPaths({ spec, objects = {} }: App): string[] {
  const ofClaims = Object.values(objects).map(
    (each) => valueAt(each, ['hostPath', 'path']) ?? valueAt(each, ['local', 'path']),
  );
  const ofPod = (spec.volumes ?? []).map(({ hostPath }) => hostPath?.path);
  return [...ofPod, ...ofClaims].filter((path) => typeof path === 'string');
}

function overlap(a: string, b: string): boolean {
  return pathWithin(a, b) !== undefined || pathWithin(b, a) !== undefined;
}

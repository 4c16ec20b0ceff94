import { isRoot } from '../../../host/user-namespace.js';
import { computeCapabilities, toCapabilityMask, unknownCapabilities } from '../../capabilities.js';
import type { ContainerConfig } from '../../config.js';
import type { Isolation } from '../isolation.js';
import type { Directive } from '../keeper/wire.js';
import { seccompFilter } from '../seccomp/profiles.js';
import { flag } from './command.js';

/** Which processes a container can see. `targetSocket` is that of the keeper whose PID namespace it joins. */
export function pidDirectives(
  { pidNamespace, init }: ContainerConfig,
  isolation: Isolation,
  targetSocket?: string,
): Directive[] {
  // With the node's /proc, PIDs of a namespace of its own would name the wrong processes there.
  if (isolation.name === 'proot' || !isolation.freshProc || pidNamespace === 'node') return [];
  if (targetSocket) return [['target-pids', targetSocket]];
  return pidNamespace === 'pod' ? [['pod-pids']] : [['own-pids'], ...flag('init', init)];
}

export function privilegeDirectives(
  { security, resources }: ContainerConfig,
  isolation: Isolation,
  filtersDevices: boolean,
): Directive[] {
  const capabilities = computeCapabilities(security);
  // With no filter, real root could make itself a node for any of the machine's disks.
  if (isolation.name !== 'userns' && !filtersDevices && !security.privileged) capabilities.delete('MKNOD');

  const directives = flag('no-new-privileges', security.noNewPrivileges);
  if (isolation.name !== 'proot' || isRoot()) directives.push(['capabilities', toCapabilityMask(capabilities)]);
  if (isolation.name === 'userns') directives.push(['mapped-ids', isolation.mapping.size]);
  if (resources.oomScoreAdj !== undefined) directives.push(['oom-score', resources.oomScoreAdj]);
  if (security.seccomp !== 'unconfined' && !security.privileged) {
    const underProot = isolation.name === 'proot';
    directives.push(['seccomp', seccompFilter(security.seccomp, (name) => capabilities.has(name), { underProot })]);
  }
  return directives;
}

/** What a container asks for that this isolation cannot give. */
export function listUnenforced(isolation: Isolation, { security, mounts }: ContainerConfig): string[] {
  const sentences = unknownCapabilities(security).map(
    (name) => `There is no capability ${name} to add; see capabilities(7).`,
  );
  if (security.privileged && !isRoot())
    sentences.push('It is privileged only within its own namespaces, since the agent is not root.');
  if (isolation.name === 'proot' && (security.readOnlyRoot || mounts.some((mount) => mount.readOnly))) {
    sentences.push('Its read-only mounts can be written to, since proot cannot forbid that.');
  }
  return sentences;
}

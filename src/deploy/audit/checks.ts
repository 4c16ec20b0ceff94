// The checks, under the IDs and categories that Fairwinds Polaris gave them.
import type { Container, PodSpec } from '../../kube/types.js';

export type Severity = 'error' | 'warning' | 'ignore';

export interface Check<Subject> {
  category: 'Resources' | 'Images' | 'Health Checks' | 'Networking' | 'Security';
  severity: Severity;
  /** What is said when it passes, and when it fails. */
  messages: [passed: string, failed: string];
  appliesTo?(subject: Subject): boolean;
  passes(subject: Subject): boolean;
}

export interface ContainerSubject {
  container: Container;
  pod: PodSpec;
  /** The kind of the workload. */
  kind: string;
  isInit: boolean;
}

const DANGEROUS_CAPABILITIES = new Set(['ALL', 'SYS_ADMIN', 'NET_ADMIN']);
/** What a container has without asking. */
const USUAL_CAPABILITIES = new Set(
  'AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT'.split(
    ' ',
  ),
);

export const POD_CHECKS: Record<string, Check<PodSpec>> = {
  hostNetworkSet: buildHostNamespaceCheck('hostNetwork', 'network', 'Networking', 'warning'),
  hostIPCSet: buildHostNamespaceCheck('hostIPC', 'IPC namespace', 'Security', 'error'),
  hostPIDSet: buildHostNamespaceCheck('hostPID', 'processes', 'Security', 'error'),
};

export const CONTAINER_CHECKS: Record<string, Check<ContainerSubject>> = {
  cpuRequestsMissing: buildResourceCheck('requests', 'cpu'),
  cpuLimitsMissing: buildResourceCheck('limits', 'cpu'),
  memoryRequestsMissing: buildResourceCheck('requests', 'memory'),
  memoryLimitsMissing: buildResourceCheck('limits', 'memory'),
  tagNotSpecified: {
    category: 'Images',
    severity: 'error',
    messages: ['The image has a fixed tag or digest', 'Give the image a digest, or a tag other than latest'],
    // A colon before the last slash belongs to the registry's port.
    passes: ({ container }) => /:(?!latest$)[^/:]+$/.test(container.image ?? ''),
  },
  pullPolicyNotAlways: {
    category: 'Images',
    severity: 'ignore',
    messages: ['The image is pulled at each start', 'Set imagePullPolicy to Always'],
    passes: ({ container }) => container.imagePullPolicy === 'Always',
  },
  readinessProbeMissing: buildProbeCheck('readinessProbe'),
  livenessProbeMissing: buildProbeCheck('livenessProbe'),
  hostPortSet: {
    category: 'Networking',
    severity: 'warning',
    messages: ['No port of the host is taken', 'Remove hostPort, and use a Service'],
    passes: ({ container }) => !container.ports?.some((port) => port.hostPort),
  },
  notReadOnlyRootFileSystem: {
    category: 'Security',
    severity: 'warning',
    messages: ['The root file system is read-only', 'Set securityContext.readOnlyRootFilesystem to true'],
    passes: ({ container }) => container.securityContext?.readOnlyRootFilesystem === true,
  },
  runAsRootAllowed: {
    category: 'Security',
    severity: 'warning',
    messages: ['It cannot run as root', 'Set securityContext.runAsNonRoot to true, or runAsUser to a user but 0'],
    passes({ container: { securityContext: own }, pod: { securityContext: shared } }): boolean {
      const user = own?.runAsUser ?? shared?.runAsUser;
      return typeof user === 'number' ? user > 0 : (own?.runAsNonRoot ?? shared?.runAsNonRoot) === true;
    },
  },
  privilegeEscalationAllowed: {
    category: 'Security',
    severity: 'error',
    messages: ['It does not ask to gain privileges', 'Set securityContext.allowPrivilegeEscalation to false'],
    passes: ({ container }) => container.securityContext?.allowPrivilegeEscalation !== true,
  },
  runAsPrivileged: {
    category: 'Security',
    severity: 'error',
    messages: ['It is not privileged', 'Remove securityContext.privileged'],
    passes: ({ container }) => container.securityContext?.privileged !== true,
  },
  insecureCapabilities: {
    category: 'Security',
    severity: 'warning',
    messages: ['It adds no unusual capability', 'Add no capabilities beyond those that containers have by default'],
    passes: ({ container }) => listAddedCapabilities(container).every((name) => USUAL_CAPABILITIES.has(name)),
  },
  dangerousCapabilities: {
    category: 'Security',
    severity: 'error',
    messages: ['It adds no dangerous capability', 'Do not add the capabilities ALL, SYS_ADMIN or NET_ADMIN'],
    passes: ({ container }) => !listAddedCapabilities(container).some((name) => DANGEROUS_CAPABILITIES.has(name)),
  },
};

export const CHECK_IDS: string[] = [...Object.keys(POD_CHECKS), ...Object.keys(CONTAINER_CHECKS)];

function buildHostNamespaceCheck(
  field: 'hostNetwork' | 'hostIPC' | 'hostPID',
  what: string,
  category: 'Networking' | 'Security',
  severity: Severity,
): Check<PodSpec> {
  return {
    category,
    severity,
    messages: [`The pod does not share the host's ${what}`, `Remove ${field}, which shares the host's ${what}`],
    passes: (pod) => pod[field] !== true,
  };
}

function buildResourceCheck(bound: 'requests' | 'limits', name: 'cpu' | 'memory'): Check<ContainerSubject> {
  const field = `resources.${bound}.${name}`;
  return {
    category: 'Resources',
    severity: 'warning',
    messages: [`${field} is set`, `Set ${field}`],
    appliesTo: ({ isInit }) => !isInit,
    passes: ({ container }) => (container.resources?.[bound]?.[name] ?? '') !== '',
  };
}

function buildProbeCheck(field: 'readinessProbe' | 'livenessProbe'): Check<ContainerSubject> {
  return {
    category: 'Health Checks',
    severity: 'warning',
    messages: [`It has a ${field}`, `Add a ${field}`],
    appliesTo: ({ isInit, kind }) => !isInit && kind !== 'Job' && kind !== 'CronJob',
    passes: ({ container }) => Boolean(container[field]),
  };
}

/** Runtimes take `sys_admin` and `CAP_SYS_ADMIN` for `SYS_ADMIN`. */
function listAddedCapabilities({ securityContext }: Container): string[] {
  return (securityContext?.capabilities?.add ?? []).map((name) => name.toUpperCase().replace(/^CAP_/, ''));
}

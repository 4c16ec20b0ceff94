import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { withCause } from '../../errors/causes.js';
import { isPathBeneath } from '../../host/beneath.js';
import { listIfPresent } from '../../host/files.js';
import type { Image } from '../../images/contract.js';
import type { Container, Pod } from '../../kube/types.js';
import { getAppArmorProfile } from '../../pod-api/apparmor.js';
import { ConfigError } from '../../pod-api/plugin.js';
import { capabilityName } from '../../runtime/capabilities.js';
import type { SecurityConfig } from '../../runtime/config.js';

export interface SecuritySettings {
  /** Where `Localhost` seccomp profiles are. */
  seccompFolder: string;
  /** The profile of a container that names none. */
  defaultSeccomp: 'unconfined' | 'runtimeDefault';
}

const MASKED_PATHS = [
  '/proc/asound',
  '/proc/acpi',
  '/proc/interrupts',
  '/proc/kcore',
  '/proc/keys',
  '/proc/latency_stats',
  '/proc/timer_list',
  '/proc/timer_stats',
  '/proc/sched_debug',
  '/proc/scsi',
  '/sys/firmware',
  '/sys/devices/virtual/powercap',
];
const READ_ONLY_PATHS = ['/proc/bus', '/proc/fs', '/proc/irq', '/proc/sys', '/proc/sysrq-trigger'];
const PROCESSORS = '/sys/devices/system/cpu';

let maskedPathsHere: string[] | undefined;

/** The container's securityContext laid over its pod's. */
export function generateSecurityConfig(
  pod: Pod,
  container: Container,
  image: Image,
  settings: SecuritySettings,
): SecurityConfig {
  const ofPod = pod.spec.securityContext ?? {};
  const own = container.securityContext ?? {};
  const user = own.runAsUser ?? ofPod.runAsUser;
  const group = own.runAsGroup ?? ofPod.runAsGroup;
  if (own.runAsNonRoot ?? ofPod.runAsNonRoot) verifyNonRoot(pod, container, user, getImageUser(image));

  const privileged = own.privileged ?? false;
  const unmasked = privileged || own.procMount === 'Unmasked';
  return {
    privileged,
    // CRI takes a group only together with a user.
    user: user ?? (group === undefined ? undefined : getImageUser(image)),
    group,
    supplementalGroups: [...(ofPod.fsGroup === undefined ? [] : [ofPod.fsGroup]), ...(ofPod.supplementalGroups ?? [])],
    strictGroups: ofPod.supplementalGroupsPolicy === 'Strict',
    capabilities: {
      add: own.capabilities?.add?.map(capabilityName) ?? [],
      drop: own.capabilities?.drop?.map(capabilityName) ?? [],
    },
    noNewPrivileges: own.allowPrivilegeEscalation === false,
    readOnlyRoot: own.readOnlyRootFilesystem ?? false,
    seccomp: privileged ? 'unconfined' : resolveSeccomp(pod, container, settings),
    appArmor: getAppArmorProfile(pod, container),
    maskedPaths: unmasked ? [] : maskedPaths(),
    readOnlyPaths: unmasked ? [] : READ_ONLY_PATHS,
  };
}

function getImageUser(image: Image): number | string {
  const user = image.config.User?.split(':')[0] || '0';
  return /^[+-]?\d+$/.test(user) ? Number(user) : user;
}

function verifyNonRoot(pod: Pod, container: Container, user: number | undefined, imageUser: number | string): void {
  const { name, namespace, uid } = pod.metadata;
  const refuse = (cause: string): never => {
    throw withCause(
      new ConfigError(`${cause} (pod: "${name}_${namespace}(${uid})", container: ${container.name})`),
      'runs-as-root',
    );
  };
  if (user === 0) refuse("container's runAsUser breaks non-root policy");
  if (user !== undefined) return;
  if (typeof imageUser === 'string') {
    refuse(`container has runAsNonRoot and image has non-numeric user (${imageUser}), cannot verify user is non-root`);
  }
  // The kernel keeps 32 bits of a UID, so 4294967296 is root too.
  if (Number(imageUser) % 2 ** 32 === 0) refuse('container has runAsNonRoot and image will run as root');
}

function resolveSeccomp(pod: Pod, container: Container, settings: SecuritySettings): SecurityConfig['seccomp'] {
  const profile = container.securityContext?.seccompProfile ?? pod.spec.securityContext?.seccompProfile;
  if (!profile) return settings.defaultSeccomp;
  if (profile.type === 'Unconfined') return 'unconfined';
  if (profile.type === 'RuntimeDefault') return 'runtimeDefault';
  const path = profile.localhostProfile;
  if (path && isPathBeneath(path)) return { file: join(settings.seccompFolder, path) };
  throw new ConfigError(`localhostProfile must name a file below ${settings.seccompFolder}`);
}

/** Each processor's throttling counters are hidden too, since they tell of other pods' work. */
function maskedPaths(): string[] {
  maskedPathsHere ??= [
    ...MASKED_PATHS,
    ...listIfPresent(PROCESSORS)
      .map((name) => `${PROCESSORS}/${name}/thermal_throttle`)
      .filter((path) => existsSync(path)),
  ];
  return maskedPathsHere;
}

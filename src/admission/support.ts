// What a pod may ask for and this node cannot give. It is refused by name, never left out in silence.
import { existsSync } from 'node:fs';
import { isAppArmorEnabled } from '../host/machine.js';
import type { Container, Pod, Volume } from '../kube/types.js';
import { getAppArmorProfile } from '../pod-api/apparmor.js';
import { PodRefusal } from '../pod-api/plugin.js';
import { allContainers } from '../pod-api/pod.js';

const VOLUME_TYPES = [
  'emptyDir',
  'hostPath',
  'configMap',
  'secret',
  'downwardAPI',
  'projected',
  'persistentVolumeClaim',
  'ephemeral',
  'csi',
  'nfs',
  'image',
];
const PROJECTION_TYPES = ['configMap', 'secret', 'downwardAPI', 'serviceAccountToken'];

export function checkSupport(pod: Pod): void {
  const { spec } = pod;
  if (spec.hostUsers === false) refuseField('spec.hostUsers: false');
  if (spec.resourceClaims?.length) refuseField('spec.resourceClaims');
  for (const volume of spec.volumes ?? []) checkVolume(volume);
  for (const container of allContainers(spec)) {
    checkContainer(container);
    checkSecurityModules(pod, container);
  }
}

function checkVolume(volume: Volume): void {
  const refuse = (what: string, supported: string[]): never => {
    throw new PodRefusal(
      'UnsupportedVolume',
      `volume "${volume.name}" has ${what}, which this node does not support; use one of ${supported.join(', ')}`,
    );
  };
  for (const type of statedKeys(volume)) {
    if (type !== 'name' && !VOLUME_TYPES.includes(type)) refuse(`type ${type}`, VOLUME_TYPES);
  }
  for (const type of volume.projected?.sources?.flatMap(statedKeys) ?? []) {
    if (!PROJECTION_TYPES.includes(type)) refuse(`a source of type ${type}`, PROJECTION_TYPES);
  }
  const medium = volume.emptyDir?.medium;
  if (medium && medium !== 'Memory') refuse(`medium ${medium}`, ['""', 'Memory']);
}

function checkContainer({ name, volumeDevices, env = [] }: Container): void {
  if (volumeDevices?.length) refuseField(`volumeDevices of container "${name}"`);
  if (env.some(({ valueFrom }) => valueFrom && 'fileKeyRef' in valueFrom))
    refuseField(`fileKeyRef of container "${name}"`);
}

/** A profile or label that is not applied would leave a container less confined than its author believes. */
function checkSecurityModules(pod: Pod, container: Container): void {
  const [{ spec }, { name, securityContext: own }] = [pod, container];
  const appArmor = getAppArmorProfile(pod, container);
  if (appArmor && appArmor !== 'unconfined' && !isAppArmorEnabled()) {
    throw new PodRefusal(
      'AppArmor',
      `Cannot enforce AppArmor: AppArmor is not enabled on the host; remove appArmorProfile from container "${name}"`,
    );
  }
  // Without SELinux the options mean nothing, to kubelet too.
  const seLinux = own?.seLinuxOptions ?? spec.securityContext?.seLinuxOptions;
  if (seLinux && statedKeys(seLinux).length > 0 && existsSync('/sys/fs/selinux/enforce')) {
    refuseField(`seLinuxOptions of container "${name}"`);
  }
}

function refuseField(field: string): never {
  throw new PodRefusal('UnsupportedField', `this node does not support ${field}; remove it, or use another node`);
}

function statedKeys(object: object): string[] {
  return Object.entries(object).flatMap(([key, value]) => (value ? [key] : []));
}

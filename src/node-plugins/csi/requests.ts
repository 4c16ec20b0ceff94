// What a driver is told about a volume, by kubelet's rules.
import type { ICSIDriverSpec } from 'kubernetes-models/storage.k8s.io/v1';
import type { ISecretReference } from 'kubernetes-models/v1';
import type { VolumeCapability } from '#proto/csi/v1/VolumeCapability.js';
import type { KubeClient } from '../../kube/client.js';
import { apiPath } from '../../kube/paths.js';
import type { Pod, Secret } from '../../kube/types.js';
import type { PodObjects } from '../../pod-api/source.js';
import { timestamp } from '../../time/timestamp.js';
import type { Capability } from './driver.js';
import type { VolumeId } from './records.js';

/** One pod's use of one volume. */
export interface CsiRequest extends VolumeId {
  pod: Pod;
  objects: Pick<PodObjects, 'token'>;
  /** Of the PersistentVolume, or of the pod's volume if that is inline. */
  name: string;
  lifecycle: 'Persistent' | 'Ephemeral';
  readOnly: boolean;
  fsType?: string;
  attributes?: Record<string, string>;
  accessModes?: string[];
  mountOptions?: string[];
  stageSecret?: ISecretReference;
  publishSecret?: ISecretReference;
}

const CONTEXT_PREFIX = 'csi.storage.k8s.io/';
const DEFAULT_TOKEN_SECONDS = 3600;

/** The settings of the volume's CSIDriver object, which a driver of persistent volumes may go without. */
export async function readDriverSpec(
  client: KubeClient,
  { driverName, lifecycle }: CsiRequest,
): Promise<ICSIDriverSpec> {
  const path = apiPath('storage.k8s.io/v1', 'csidrivers', undefined, driverName);
  const { spec = {} } = (await client.find<{ spec: ICSIDriverSpec }>(path)) ?? {};
  if ((spec.volumeLifecycleModes ?? ['Persistent']).includes(lifecycle)) return spec;
  throw new Error(
    `volume mode "${lifecycle}" not supported by driver ${driverName}; its CSIDriver must list it in volumeLifecycleModes`,
  );
}

export async function readSecrets(client: KubeClient, reference?: ISecretReference): Promise<Record<string, string>> {
  if (!reference?.name) return {};
  const { data = {} } = await client.get<Secret>(apiPath('v1', 'secrets', reference.namespace, reference.name));
  return Object.fromEntries(Object.entries(data).map(([key, text]) => [key, Buffer.from(text, 'base64').toString()]));
}

export function buildVolumeCapability(request: CsiRequest, capabilities: Set<Capability>): VolumeCapability {
  const { pod, fsType, mountOptions: mountFlags, accessModes = [] } = request;
  const fsGroup = capabilities.has('VOLUME_MOUNT_GROUP') ? pod.spec.securityContext?.fsGroup : undefined;
  const countsWriters = capabilities.has('SINGLE_NODE_MULTI_WRITER');
  const modes = {
    ReadWriteOnce: countsWriters ? 'SINGLE_NODE_MULTI_WRITER' : 'SINGLE_NODE_WRITER',
    ReadWriteOncePod: countsWriters ? 'SINGLE_NODE_SINGLE_WRITER' : 'SINGLE_NODE_WRITER',
    ReadOnlyMany: 'MULTI_NODE_READER_ONLY',
    ReadWriteMany: 'MULTI_NODE_MULTI_WRITER',
  } as const;
  return {
    mount: { fsType, mountFlags, volumeMountGroup: fsGroup?.toString() },
    accessMode: { mode: modes[(accessModes[0] ?? 'ReadWriteOnce') as keyof typeof modes] },
  };
}

/** The volume's attributes, with the facts and tokens of the pod that the driver asks for. */
export async function buildPublishContext(
  { pod, objects, attributes, lifecycle }: CsiRequest,
  { podInfoOnMount, tokenRequests = [] }: ICSIDriverSpec,
): Promise<{ volumeContext: Record<string, string>; tokens: string[] }> {
  const granted = await Promise.all(
    tokenRequests.map(async ({ audience, expirationSeconds = DEFAULT_TOKEN_SECONDS }) => {
      const { token, expiresAt } = await objects.token({ audience, expirationSeconds });
      return [audience, { token, expirationTimestamp: timestamp(expiresAt) }] as const;
    }),
  );
  const added = {
    ...(podInfoOnMount && {
      'pod.name': pod.metadata.name,
      'pod.namespace': pod.metadata.namespace,
      'pod.uid': pod.metadata.uid,
      'serviceAccount.name': pod.spec.serviceAccountName ?? '',
      ephemeral: String(lifecycle === 'Ephemeral'),
    }),
    ...(granted.length > 0 && { 'serviceAccount.tokens': JSON.stringify(Object.fromEntries(granted)) }),
  };
  const prefixed = Object.entries(added).map(([key, value]) => [CONTEXT_PREFIX + key, value]);
  return {
    volumeContext: { ...attributes, ...Object.fromEntries(prefixed) },
    tokens: granted.map(([, { token }]) => token),
  };
}

/** Whether it falls to the node to give the volume's files to the pod's `fsGroup`. */
export function nodeAppliesFsGroup(
  { readOnly, fsType, accessModes = ['ReadWriteOnce'] }: CsiRequest,
  { fsGroupPolicy }: ICSIDriverSpec,
  capabilities: Set<Capability>,
): boolean {
  if (readOnly || fsGroupPolicy === 'None' || capabilities.has('VOLUME_MOUNT_GROUP')) return false;
  return fsGroupPolicy === 'File' || (Boolean(fsType) && accessModes.some((mode) => mode.startsWith('ReadWriteOnce')));
}

import * as v from 'valibot';
import { fieldRef, resourceFieldRef } from './container.js';
import {
  anyMapping,
  choice,
  dataKey,
  dnsLabel,
  dnsName,
  each,
  fields,
  flag,
  integer,
  listOf,
  mapOf,
  matching,
  oneOf,
  quantity,
  relativePath,
  text,
  withDefault,
  word,
} from './values.js';

/** Valid in a manifest. Admission refuses them by name, as it does for a pod from any source. */
export const OTHER_VOLUME_TYPES = (
  'awsElasticBlockStore azureDisk azureFile cephfs cinder fc flexVolume flocker gcePersistentDisk ' +
  'gitRepo glusterfs iscsi photonPersistentDisk portworxVolume quobyte rbd scaleIO storageos vsphereVolume'
).split(' ');

const mode = integer(0, 0o777, '; write an octal mode with a leading zero, as in 0644');
const defaultMode = withDefault(mode, 0o644);
const path = v.pipe(
  relativePath,
  v.check((given) => given !== '' && !given.startsWith('..'), 'must not be empty or start with ".."'),
);
const keys = { items: listOf(fields({ key: dataKey, path }, { mode })), optional: flag };
const podFields = { items: listOf(choice({ fieldRef, resourceFieldRef }, { path, mode: v.optional(mode) })) };

const projection = choice({
  ...each(['configMap', 'secret'], fields({ name: dnsName }, keys)),
  downwardAPI: fields({}, podFields),
  serviceAccountToken: fields(
    { path, expirationSeconds: withDefault(integer(600, 2 ** 32), 3600) },
    { audience: text },
  ),
  ...each(['clusterTrustBundle', 'podCertificate'], anyMapping),
});

const hostPathType = oneOf(
  '',
  'DirectoryOrCreate',
  'Directory',
  'FileOrCreate',
  'File',
  'Socket',
  'CharDevice',
  'BlockDevice',
);

export const hostPath = fields(
  {
    path: matching(/^(?!.*\/\.\.(?:\/|$))\//s, 'must be an absolute path without ".."'),
    type: withDefault(hostPathType, ''),
  },
  {},
);

export const nfs = fields({ server: word, path: matching(/^\//, 'must be an absolute path') }, { readOnly: flag });

/** What a pod's CSI volume and a persistent one have in common. */
export const csiFields = { readOnly: flag, fsType: text, volumeAttributes: mapOf(text, text) };

export const volume = v.pipe(
  fields(
    { name: dnsLabel },
    {
      emptyDir: fields({}, { medium: text, sizeLimit: quantity }),
      hostPath,
      configMap: fields({ name: dnsName, defaultMode }, keys),
      secret: fields({ secretName: dnsName, defaultMode }, keys),
      downwardAPI: fields({ defaultMode }, podFields),
      projected: fields({ defaultMode }, { sources: listOf(projection) }),
      persistentVolumeClaim: fields({ claimName: dnsName }, { readOnly: flag }),
      nfs,
      csi: fields({ driver: word }, { ...csiFields, nodePublishSecretRef: fields({ name: dnsName }, {}) }),
      image: fields({ reference: word }, { pullPolicy: oneOf('Always', 'IfNotPresent', 'Never') }),
      ephemeral: fields({ volumeClaimTemplate: anyMapping }, {}),
      ...each(OTHER_VOLUME_TYPES, anyMapping),
    },
  ),
  v.check((given) => Object.keys(given).length <= 2, 'must have only one type'),
  // A claim is a folder here, so one that ends with its pod is an emptyDir.
  v.transform((given) =>
    Object.keys(given).length === 1 || given.ephemeral ? { name: given.name, emptyDir: {} } : given,
  ),
);

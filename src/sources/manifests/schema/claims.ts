// Claims, and the volumes that they can be bound to.
import * as v from 'valibot';
import { nodeSelector, withSpec } from './objects.js';
import {
  anyMapping,
  dnsName,
  each,
  fields,
  labelSelector,
  listOf,
  mapOf,
  oneOf,
  qualifiedName,
  quantity,
  text,
} from './values.js';
import { csiFields, hostPath, nfs, OTHER_VOLUME_TYPES } from './volume.js';

const CSI_SECRETS = ['controllerPublish', 'controllerExpand', 'nodeStage', 'nodePublish', 'nodeExpand'].map(
  (step) => `${step}SecretRef`,
);

const accessModes = v.pipe(
  listOf(oneOf('ReadWriteOnce', 'ReadOnlyMany', 'ReadWriteMany', 'ReadWriteOncePod')),
  v.nonEmpty('must list at least one mode'),
);
const storage = fields({ storage: quantity }, {});
const volumeMode = v.picklist(['Filesystem'], 'must be Filesystem: on one machine a claim is a folder');
const classes = each(['storageClassName', 'volumeAttributesClassName'], text);

export const claimSpec = fields(
  { accessModes, resources: fields({ requests: storage }, { limits: mapOf(qualifiedName, quantity) }) },
  {
    ...classes,
    ...each(['dataSource', 'dataSourceRef'], v.never('needs a storage driver; on one machine a claim starts empty')),
    volumeMode,
    volumeName: dnsName,
    selector: labelSelector,
  },
);

export const persistentVolumeClaim = withSpec(claimSpec);

export const persistentVolume = withSpec(
  v.pipe(
    fields(
      { accessModes, capacity: storage },
      {
        ...classes,
        ...each(
          OTHER_VOLUME_TYPES,
          v.never('needs a storage driver; use hostPath, local or nfs, or leave the volume out'),
        ),
        volumeMode,
        hostPath,
        nfs,
        csi: fields(
          { driver: text, volumeHandle: text },
          { ...csiFields, ...each(CSI_SECRETS, fields({ name: dnsName }, { namespace: text })) },
        ),
        local: fields({ path: text }, { fsType: text }),
        claimRef: anyMapping,
        mountOptions: listOf(text),
        nodeAffinity: fields({}, { required: nodeSelector }),
        persistentVolumeReclaimPolicy: oneOf('Retain', 'Delete', 'Recycle'),
      },
    ),
    v.check(
      ({ hostPath, local, nfs, csi }) => [hostPath, local, nfs, csi].filter(Boolean).length === 1,
      'must have one of hostPath, local, nfs, csi',
    ),
  ),
);

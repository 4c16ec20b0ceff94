import type { DeviceResource } from '../../pods/config/devices.js';
import {
  bytes,
  duration,
  InvalidValueError,
  inside,
  integer,
  ip,
  type Kind,
  list,
  path,
  scalar,
  text,
  yesNo,
} from '../kinds.js';
import { record, setting } from '../setting.js';

export const pods = {
  manifests: setting(path, 'a folder of manifests to keep running', { flag: '--manifests <dir>' }),
  mirrorPods: setting(yesNo, "show that folder's pods to the control plane, as mirror pods", { default: true }),
  clusterDns: setting(list(ip), "the pods' resolvers; the node's own unless given", {
    default: [],
    flag: '--cluster-dns <ips>',
  }),
  clusterDomain: setting(text, "the cluster's DNS domain", {
    default: 'cluster.local',
    flag: '--cluster-domain <name>',
  }),
  resolverFile: setting(path, "the resolver file that pods inherit, if not the node's /etc/resolv.conf", {
    flag: '--resolv-conf <file>',
  }),
  maxPids: setting(integer(1), 'how many processes and threads a pod may have; no limit unless given'),
  logs: {
    folder: setting(path, "where containers' output goes; var/stdout/pods under the root unless given"),
    maxSize: setting(bytes, "the size at which a container's log is rotated", { default: '10Mi' }),
    maxFiles: setting(integer(2, 1000), "how many files of a container's log are kept, the current one included", {
      default: 5,
    }),
    maxAge: setting(duration, 'how long the logs of a pod that is gone are kept', { default: '7d' }),
  },
  restartBackoff: {
    initial: setting(duration, "the wait before a failing container's second restart; it doubles", { default: '10s' }),
    max: setting(duration, 'the longest wait before a restart', { default: '5m' }),
  },
};

const resourceName = scalar('a name with a domain, such as example.com/gpu', (word) =>
  /^[a-z\d][-a-z\d.]*\/[a-z\d][-\w.]*$/i.test(word) ? word : undefined,
);

const entry = record({
  resource: setting(resourceName, 'the extended resource that pods request', { required: true }),
  paths: setting(list(path), 'devices given to every container that requests it', { default: [] }),
  exclusivePaths: setting(list(path), 'one device for each unit, held by one pod at a time', { default: [] }),
  count: setting(integer(1), 'how many units the node has, if it has no exclusivePaths; 1 unless given'),
});

const device: Kind<DeviceResource> = {
  schema: entry.schema,
  read(value, place) {
    const { count, ...given } = entry.read(value, place);
    const exclusive = given.exclusivePaths.length;
    if (exclusive + given.paths.length === 0) throw new InvalidValueError(place, 'needs paths or exclusivePaths');
    if (exclusive > 0 && (count ?? exclusive) !== exclusive) {
      throw new InvalidValueError(inside(place, 'count'), 'differs from the number of exclusivePaths; leave it out');
    }
    return { ...given, count: exclusive || (count ?? 1) };
  },
};

export const devices = setting(list(device), 'devices that the node offers as extended resources', { default: [] });

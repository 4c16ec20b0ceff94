import { bytes, duration, integer, ip, list, path, text, yesNo } from '../kinds.js';
import { setting } from '../setting.js';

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

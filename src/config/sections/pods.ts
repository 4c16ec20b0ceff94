import { duration, ip, list, path, text } from '../kinds.js';
import { setting } from '../setting.js';

export const pods = {
  manifests: setting(path, 'a folder of Pods, ConfigMaps and Secrets to keep running', { flag: '--manifests <dir>' }),
  clusterDns: setting(list(ip), "the pods' resolvers; the node's own unless given", {
    default: [],
    flag: '--cluster-dns <ips>',
  }),
  clusterDomain: setting(text, "the cluster's DNS domain", {
    default: 'cluster.local',
    flag: '--cluster-domain <name>',
  }),
  restartBackoff: {
    initial: setting(duration, "the wait before a failing container's second restart; it doubles", { default: '10s' }),
    max: setting(duration, 'the longest wait before a restart', { default: '5m' }),
  },
};

import { httpUrl, ip, type Kind, list, map, oneOf, path, readEntries, text, yesNo } from '../kinds.js';
import { setting } from '../setting.js';

/** A piece of a Kubernetes object, which the API server that gets it will check. */
const fragment: Kind<object> = {
  schema: { type: 'object' },
  read: (value, place) => Object.fromEntries(readEntries(value, place)),
};

/** The cluster in which the runtime `kubernetes` runs pods. */
export const forward = {
  kubeconfig: setting(
    path,
    'the cluster that --runtime kubernetes runs pods in; the one around the agent unless given',
    {
      flag: '--forward-kubeconfig <file>',
    },
  ),
  apiServer: setting(httpUrl, "that cluster's address, in place of the kubeconfig's"),
  namespace: setting(text, "the namespace there; the kubeconfig's unless given", {
    flag: '--forward-namespace <name>',
  }),
  collectLogs: setting(yesNo, "copy containers' output to this machine", { default: false }),
  labels: setting(map(text), 'labels for every pod there', { default: {} }),
  annotations: setting(map(text), 'annotations for every pod there', { default: {} }),
  affinity: setting(fragment, "replaces every pod's affinity"),
  runtimeClassName: setting(text, 'for pods that name no runtime class'),
  dns: {
    policy: setting(
      oneOf(['None', 'Default', 'ClusterFirst', 'ClusterFirstWithHostNet']),
      "replaces every pod's DNS settings",
    ),
    servers: setting(list(ip), "with a policy, the pods' resolvers; this node if it is None", { default: [] }),
    searches: setting(list(text), "with a policy, the pods' search domains", { default: [] }),
    resolverFile: setting(path, "a file to be every container's /etc/resolv.conf"),
  },
};

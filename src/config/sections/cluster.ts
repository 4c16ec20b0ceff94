import { httpUrl, path, text, yesNo } from '../kinds.js';
import { setting } from '../setting.js';

/** The control plane. With none, the node stands alone. */
export const cluster = {
  kubeconfig: setting(path, "the control plane's address and the node's credentials", { flag: '--kubeconfig <file>' }),
  apiServer: setting(httpUrl, "the API server's address, alone or in place of the kubeconfig's", {
    flag: '--api-server <url>',
  }),
  gateway: setting(text, "connect to this HOST[:PORT] instead, which routes on the API server's name", {
    flag: '--gateway <address>',
  }),
  inCluster: setting(yesNo, "use the cluster that the agent's own pod runs in, as that pod's service account", {
    default: false,
    flag: '--in-cluster',
  }),
  namespace: setting(text, 'serve only the pods of this namespace', { flag: '--namespace <name>' }),
};

import { httpUrl, path, text, yesNo } from '../kinds.js';
import { setting } from '../setting.js';

/** The control plane. With none, the node stands alone. */
export const cluster = {
  kubeconfig: setting(path, "the control plane's address and the node's credentials", { flag: '--kubeconfig <file>' }),
  bootstrapKubeconfig: setting(
    path,
    'while the kubeconfig is missing or expired, ask for a certificate with this one',
    {
      flag: '--bootstrap-kubeconfig <file>',
    },
  ),
  rotateCertificates: setting(yesNo, "renew the node's client certificate before it expires", { default: true }),
  certDir: setting(path, 'where the certificates that the node asks for are kept; its state folder unless given'),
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

/** Joining with a token. A node that has joined finds its own credential again without either. */
export const join = {
  file: setting(path, 'join a control plane with this file, made by "agent manifest"', { flag: '--join <file>' }),
  inCluster: setting(yesNo, "join with the manifest that was applied to the cluster of the agent's own pod", {
    default: false,
    flag: '--join-in-cluster',
  }),
};

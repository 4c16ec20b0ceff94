import { path, yesNo } from '../kinds.js';
import { setting } from '../setting.js';

/** Joining with a token. A node that has joined finds its own credential again without either. */
export const join = {
  file: setting(path, 'join a control plane with this file, made by "agent manifest"', { flag: '--join <file>' }),
  inCluster: setting(yesNo, "join with the manifest that was applied to the cluster of the agent's own pod", {
    default: false,
    flag: '--join-in-cluster',
  }),
};

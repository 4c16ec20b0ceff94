import type { NodeProfile } from '../node/profile.js';
import type { ImagePolicy, Plugin } from '../pod-api/plugin.js';
import type { SetupSettings } from '../pods/config/settings.js';
import type { SealOptions } from '../seal/seal.js';

/** All that differs, beyond settings, between a plain Kubernetes node and one of another kind. */
export interface Mode {
  profile: NodeProfile;
  /** They run before those of an embedding program. */
  plugins: Plugin[];
  imagePolicy?: ImagePolicy;
  /** For a sealed node: how its control plane hands it tasks, and who certifies its receipts. */
  seal?: Pick<SealOptions, 'conventions' | 'authority'>;
  setup?: Pick<
    SetupSettings,
    | 'sharedMounts'
    | 'dropOnNodeNetwork'
    | 'serviceLinks'
    | 'mountsFromWorkingDir'
    | 'init'
    | 'seccompFolder'
    | 'seccompDefault'
    | 'defaultSysctls'
    | 'cgroupParents'
  >;
  /** False takes a pod that the policy allows, whether or not the node has room for it. */
  checksFit?: boolean;
  /** The credential has no rights outside its namespace but to get and write its Node and lease. */
  namespaceRightsOnly?: boolean;
  /** With `namespaceRightsOnly`: it may also watch its own Node, and may not write events about it. */
  ownNodeRights?: boolean;
  /** Shown as the source of events. */
  eventComponent?: string;
}

import type { Logger } from 'pino';
import type { KubeletFolders } from '../host/layout.js';
import type { KubeClient } from '../kube/client.js';
import type { Node } from '../kube/types.js';
import type { Amounts } from '../pod-api/resources.js';
import type { Runtime } from '../runtime/contract.js';

export interface NodePluginsOptions {
  folders: KubeletFolders;
  node: PluginNode;
  runtime: Pick<Runtime, 'listSandboxes' | 'listContainers'>;
  /** The extended resources that the configuration offers. No plugin may take their names. */
  configuredResources: string[];
  /** Resolves once the Node is registered. Absent if there is no control plane. */
  connect?: (signal: AbortSignal) => Promise<KubeClient>;
  /** Whether the agent is ending and takes its pods with it, the drivers' own among them. */
  isDraining: () => boolean;
  log: Logger;
}

/** What plugins need of the node. */
export interface PluginNode {
  readonly name: string;
  /** The Node as the API server last showed it. */
  readonly registered: Node | undefined;
  /** Replaces the resources of all device plugins. `allocatable` counts the healthy devices. */
  setPluginResources(resources: { capacity: Amounts; allocatable: Amounts }): void;
  /** Calls `listener` every few seconds, until the returned function is called. */
  onMeasured(listener: () => void): () => void;
}

/** What a plugin says of itself when it registers. */
export interface PluginInfo {
  /** A device plugin's resource, or a CSI driver's name. */
  name: string;
  socket: string;
  versions: string[];
}

/** Takes plugins of one type. */
export interface PluginHandler {
  /** Fails with why the plugin is refused. It stays registered until `signal` aborts or `ended` resolves. */
  register(info: PluginInfo, signal: AbortSignal): Promise<{ ended: Promise<unknown> }>;
}

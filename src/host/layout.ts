import { join } from 'node:path';

/** Where each part keeps its files under the root folder. */
export interface Layout {
  root: string;
  /** All of Skiff's own state; the folders below are inside it, except `podLogs`, `claims` and `kubelet`. */
  state: string;
  images: string;
  /** The process runtime's sandboxes and containers. */
  runtime: string;
  /** A folder per pod UID: its checkpoint, volumes and generated files. */
  pods: string;
  /** Containers' output, where Kuscia looks for it. */
  podLogs: string;
  /** The volume claims of manifests, as `NAMESPACE/NAME`. */
  claims: string;
  kubelet: KubeletFolders;
  /** Pods' volumes and generated files are in `kubelet.pods` instead, as kubelet arranges them. */
  asKubelet?: boolean;
}

/**
 * What device plugins and CSI drivers share with the node, arranged as under kubelet. Their pods mount these folders,
 * often Bidirectional and with their parent, which is refused for a folder that holds `state`.
 */
export interface KubeletFolders {
  /** `kubelet.sock`, the device plugins' sockets, and the record of allocated devices. */
  devicePlugins: string;
  /** Watched for the sockets of plugins that want to register. */
  pluginRegistry: string;
  /** Drivers' own sockets, and staged volumes. */
  plugins: string;
  /** A folder per pod UID, in which its CSI and NFS volumes are mounted. */
  pods: string;
}

export function createLayout(
  root: string,
  podLogs: string = join(root, 'var/stdout/pods'),
  kubeletDir: string = join(root, 'var/kubelet'),
): Layout {
  const state = join(root, 'var/agent');
  return {
    root,
    state,
    images: join(state, 'images'),
    runtime: join(state, 'runtime'),
    pods: join(state, 'pods'),
    podLogs,
    claims: join(root, 'var/claims'),
    kubelet: {
      devicePlugins: join(kubeletDir, 'device-plugins'),
      pluginRegistry: join(kubeletDir, 'plugins_registry'),
      plugins: join(kubeletDir, 'plugins'),
      pods: join(kubeletDir, 'pods'),
    },
  };
}

/** The layout of a node in kubelet's place. kubelet's device plugins are where they are whatever its root folder. */
export function arrangeAsKubelet(layout: Layout): Layout {
  return {
    ...layout,
    asKubelet: true,
    kubelet: { ...layout.kubelet, devicePlugins: '/var/lib/kubelet/device-plugins' },
  };
}

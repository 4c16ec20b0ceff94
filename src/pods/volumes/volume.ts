import type { Logger } from 'pino';
import type { VolumePlugin } from '../../admission/policy.js';
import type { Layout } from '../../host/layout.js';
import type { Container } from '../../kube/types.js';
import type { NodePlugins } from '../../node-plugins/node-plugins.js';
import type { PodFacts } from '../../pod-api/downward.js';
import type { PodEvent, PodObjects } from '../../pod-api/source.js';
import type { MemoryArea } from './memory-area.js';
import type { StateGuard } from './state-guard.js';

/** A folder or file of the node. `subPath` leads to it from `hostPath` through a tree that workloads may change. */
export interface Location {
  hostPath: string;
  subPath?: string;
}

export interface ReadyVolume extends Location {
  readOnly: boolean;
  /** Whether the agent writes its files, and replaces them when their source changes. */
  projected?: boolean;
  /** Its sub-paths are bound where they are, as kubelet binds them, and not pinned beside it. */
  bindsSubPaths?: boolean;
  /** Whether it is a path of the machine that the pod or a claim chose. */
  fromHost?: boolean;
  /** When it must be set up again even if nothing has changed. */
  renewAt?: number;
  /** Runs before each container that mounts it is made. */
  prepare?(copyImage: CopyImage): Promise<void>;
}

/** Gets an image by the pod's own rules and rights, and writes its files into a new folder. */
export type CopyImage = (source: Pick<Container, 'image' | 'imagePullPolicy'>, target: string) => Promise<void>;

/**
 * Makes one volume or brings it up to date, whatever an earlier agent or a reboot has left of it. `signal` aborts when
 * the pod's volumes are released.
 */
export type SetUpVolume = (facts: PodFacts, signal: AbortSignal) => Promise<ReadyVolume> | ReadyVolume;

/** What one pod's volumes are made from. */
export interface VolumeSources {
  uid: string;
  layout: Layout;
  /** The pod's folder for volumes in the agent's own state. */
  folder: string;
  memory: MemoryArea;
  allowedHostPaths: string[];
  allowedVolumePlugins: VolumePlugin[];
  guard: StateGuard;
  nodePlugins: NodePlugins;
  objects: PodObjects;
  claimedVolume: PodObjects['claimedVolume'];
  record: (event: PodEvent) => void;
  log: Logger;
}

import type { IdentitySettings } from './identity.js';
import type { ImageSettings } from './image-policy.js';
import type { CapacitySettings, Reserve } from './node/resources.js';
import type { EnvImportSettings } from './plugins/env-import.js';

/** What a kuscia.yaml says beyond the settings that every node has. Paths are absolute. */
export interface DomainSettings {
  /** A lite domain has only a few rights in its master's API server; an autonomous one has all in its own. */
  isLite: boolean;
  /** Whether the file gives Kuscia's own node `runc`, whatever this one is told to use. */
  kusciaUsesContainerd: boolean;
  identity: IdentitySettings;
  images: ImageSettings;
  capacity: CapacitySettings;
  reserve: Reserve;
  keepNodeOnExit: boolean;
  /** The file that keeps the node's name, if a new host name is not to make a new node. */
  nameFile?: string;
  /** Mounted in every container at its own path. */
  storageFolder: string;
  /** The folder whose disk is watched. */
  dataFolder: string;
  plugins: PluginSettings;
  /** What in the file is probably not meant as it is written, each with its place. */
  warnings: string[];
}

export interface PluginSettings {
  'env-import': EnvImportSettings;
  'cert-issuance': { spareKeys: number; validityDays?: number };
  'bandwidth-filter': { stripOnRunk: boolean };
}

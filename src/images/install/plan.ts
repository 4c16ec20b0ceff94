import { UserError } from '../../errors/errors.js';
import { type ImageRecord, type Names, nameLayers } from '../catalog/records.js';
import { computeDigest } from '../oci/digest.js';
import { parseConfiguration } from '../oci/documents.js';
import { isHostPlatform, type Platform, wrongPlatformError } from '../oci/platform.js';
import type { LayerSource } from './job.js';
import { describePrivilege } from './privilege.js';

/** An image that a registry or an archive offers. */
export interface OfferedImage extends Names {
  config: Buffer;
  manifest?: Buffer;
  /** What an index lists it for. */
  platform?: Platform;
  layers: LayerSource[];
}

export interface PlannedLayer {
  name: string;
  /** The names of the layers below it, the lowest first. */
  lowers: string[];
  diffId: string;
  source: LayerSource;
}

export interface PlannedImage {
  record: ImageRecord;
  documents: Buffer[];
  layers: PlannedLayer[];
}

/** Checks that an image can run here, and works out what the store would hold for it. */
export function planImage(offered: OfferedImage, pinned: boolean): PlannedImage {
  const { tags, digests, manifest } = offered;
  const configuration = parseConfiguration(offered.config);
  const { config, diffIds } = configuration;
  const platform = offered.platform?.architecture ? offered.platform : configuration;
  if (!isHostPlatform(platform)) throw wrongPlatformError([platform]);
  if (diffIds.length !== offered.layers.length) {
    throw new UserError(`the image has ${offered.layers.length} layers, but its configuration lists ${diffIds.length}`);
  }
  // Such an image would run on the machine's own files, which only the operator may allow.
  if (diffIds.length === 0) {
    throw new UserError('the image has no layers; if its program is on this machine, use "agent image builtin"');
  }
  const privilege = describePrivilege();
  const names = nameLayers(diffIds, privilege);
  const id = computeDigest(offered.config);
  return {
    record: {
      id,
      tags,
      digests,
      config,
      architecture: platform.architecture,
      pinned,
      privilege,
      top: names.at(-1),
      manifest: manifest && computeDigest(manifest),
    },
    documents: manifest ? [offered.config, manifest] : [offered.config],
    layers: offered.layers.map((source, index) => ({
      name: names[index] ?? '',
      lowers: names.slice(0, index),
      diffId: diffIds[index] ?? '',
      source,
    })),
  };
}

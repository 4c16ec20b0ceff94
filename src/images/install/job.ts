// What the store and its worker process say to each other, each as one line of JSON.
import type { CauseCode } from '../../errors/causes.js';
import type { LayerRecord } from '../catalog/records.js';
import type { Descriptor } from '../oci/documents.js';
import type { Endpoint, NetworkSettings } from '../registry/settings.js';

/** A layer's archive in a file. A `spooled` file is the store's own, so it is linked rather than copied. */
export interface LayerFile {
  path: string;
  size: number;
  digest?: string;
  spooled: boolean;
}

/** A descriptor names a blob in the job's repository. */
export type LayerSource = LayerFile | Descriptor;

export interface LayerJob {
  source: LayerSource;
  diffId: string;
  /** Where to unpack it, and keep its archive. With none, the store has the layer, and this copy is only verified. */
  target?: { folder: string; blob: string };
  /** The folders below it, the lowest first. Each is complete, or is the target of an earlier task. */
  lowers: string[];
}

export interface Job {
  tasks: LayerJob[];
  repository?: { endpoint: Endpoint; network: NetworkSettings };
  maxLayerBytes: number;
}

export type UnpackedLayer = Pick<LayerRecord, 'blob' | 'unpackedBytes' | 'entries'>;

/** Progress, and at last either a result for each task or a failure. */
export type Report = { doneBytes: number } | { layers: UnpackedLayer[] } | { failure: string; code?: CauseCode };

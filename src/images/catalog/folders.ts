import { join } from 'node:path';
import { getDigestHex } from '../oci/digest.js';

/** What is where in a store. */
export class StoreFolders {
  readonly root: string;
  /** The file that says what the store holds. Whatever it does not name is garbage. */
  readonly catalog: string;
  /** A folder per layer, in overlayfs's format. */
  readonly layers: string;
  /** Manifests, configurations and layer archives as they arrived, by digest, so that an image can be saved. */
  readonly blobs: string;
  readonly leases: string;
  readonly locks: string;
  /** A folder per pull or load that is under way. */
  readonly staging: string;
  readonly trash: string;

  constructor(root: string) {
    this.root = root;
    this.catalog = join(root, 'catalog.json');
    this.layers = join(root, 'layers');
    this.blobs = join(root, 'blobs');
    this.leases = join(root, 'leases');
    this.locks = join(root, 'locks');
    this.staging = join(root, 'staging');
    this.trash = join(root, 'trash');
  }

  get all(): string[] {
    return [this.layers, this.blobs, this.leases, this.locks, this.staging, this.trash];
  }

  layer(name: string): string {
    return `${this.layers}/${name}`;
  }

  blob(digest: string): string {
    return `${this.blobs}/${getDigestHex(digest)}`;
  }
}

import { errorMessage, refuseNewerFormat, UserError } from '../../errors/errors.js';
import { publishFile, readIfPresent } from '../../host/files.js';
import type { Collection } from '../deployer.js';

export interface Applied {
  /** Of the object as it was sent, labels and commit included. */
  digest: string;
  /** Of the object as its file has it. */
  source: string;
}

interface Stored {
  version: number;
  collections: Record<string, Collection>;
  applied: Record<string, Applied>;
}

const VERSION = 1;

/** What one repository has put into a cluster, kept across restarts. The objects' own labels decide what it owns. */
export class Ledger {
  /** Where it may own something. */
  readonly collections: Map<string, Collection>;
  /** By the objects' keys. */
  readonly applied: Map<string, Applied>;
  readonly #path: string;
  #saved: string | undefined;

  constructor(path: string) {
    this.#path = path;
    this.#saved = readIfPresent(path);
    const stored = this.#saved === undefined ? undefined : parse(this.#saved, path);
    this.collections = new Map(Object.entries(stored?.collections ?? {}));
    this.applied = new Map(Object.entries(stored?.applied ?? {}));
  }

  /** Call it before applying, so that no crash leaves an object where nothing looks for it. */
  willUse(collection: Collection): void {
    const key = getCollectionKey(collection);
    if (this.collections.has(key)) return;
    this.collections.set(key, collection);
    this.save();
  }

  save(): void {
    const text = JSON.stringify({
      version: VERSION,
      collections: Object.fromEntries(this.collections),
      applied: Object.fromEntries(this.applied),
    } satisfies Stored);
    if (text !== this.#saved) publishFile(this.#path, text, { durable: true });
    this.#saved = text;
  }
}

export function getCollectionKey({ apiVersion, kind, namespace = '' }: Collection): string {
  return `${apiVersion}/${kind}/${namespace}`;
}

function parse(text: string, path: string): Stored {
  let stored: Stored;
  try {
    stored = JSON.parse(text);
  } catch (error) {
    throw new UserError(`${path} is damaged (${errorMessage(error)}); delete it, and every object is applied afresh`);
  }
  refuseNewerFormat(path, stored.version, VERSION);
  return stored;
}

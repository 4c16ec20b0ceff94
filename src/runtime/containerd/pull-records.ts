// CRI does not say how an image came to the node, so the pulls that Skiff asks for are recorded here.

import { randomUUID } from 'node:crypto';
import { mkdirSync, rmSync } from 'node:fs';
import { rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { flush, listIfPresent, readFileVersion, readIfPresent } from '../../host/files.js';
import { tryParseJson } from '../../host/json.js';
import { type ImageAccess, mergeAccess } from '../../images/access.js';
import type { Image } from '../../images/contract.js';
import { Semaphore } from '../../time/semaphore.js';

const VERSION = 1;

export interface PullRecord extends Pick<Image, 'kept'> {
  /** The full names by which the image was pulled. */
  names: string[];
  /** Absent if the node's owner put the image there. */
  access?: ImageAccess;
}

/** A pull with a pod's login whose outcome is not recorded. Until it is, what it may have brought is closed to all. */
export interface PullIntent {
  name: string;
  /** The IDs of the images that were there before it. */
  before: string[];
  /** When the runtime can no longer be at work on it. */
  expiresAt: number;
}

const OWNERS: PullRecord = { names: [] };
const UNVERIFIED: PullRecord = { names: [], access: {} };

/** A file for each image and for each intent. The agent and `agent image` both write them. */
export class PullRecords {
  readonly #images: string;
  readonly #intents: string;
  readonly #updating = new Semaphore(1);

  constructor(stateFolder: string) {
    this.#images = join(stateFolder, 'pulls/images');
    this.#intents = join(stateFolder, 'pulls/intents');
  }

  find(image: Image): PullRecord {
    const record = this.#read(image.id);
    if (record) return record;
    return [...this.#readIntents().values()].some((intent) => mayHaveBrought(intent, image)) ? UNVERIFIED : OWNERS;
  }

  /** Adds a pull to an image's record, unless the image is the owner's. */
  addPull(id: string, pull: Required<Pick<PullRecord, 'names' | 'access'>> & PullRecord): Promise<void> {
    return this.#update(id, (known = UNVERIFIED) =>
      known.access
        ? {
            names: [...new Set([...known.names, ...pull.names])],
            access: mergeAccess(known.access, pull.access),
            kept: known.kept ?? pull.kept,
          }
        : known,
    );
  }

  /** Opens an image to all, and keeps it from collection. */
  markAsOwners(id: string): Promise<void> {
    return this.#update(id, () => OWNERS);
  }

  remove(id: string): void {
    rmSync(join(this.#images, encodeURIComponent(id)), { force: true });
  }

  /** Resolves with its key once it is on disk. */
  async putIntent(intent: PullIntent, key: string = randomUUID()): Promise<string> {
    await publish(this.#intents, key, intent);
    return key;
  }

  removeIntent(key: string): void {
    rmSync(join(this.#intents, key), { force: true });
  }

  /** Lists the images, forgets those that others have removed, and turns expired intents into records. */
  async reconcile(list: () => Promise<Image[]>): Promise<Image[]> {
    // Taken first: whatever is recorded during the call is newer than its answer.
    const versions = new Map(
      listPublished(this.#images).map((file) => [file, readFileVersion(join(this.#images, file))]),
    );
    const expired = [...this.#readIntents()].filter(([, { expiresAt }]) => expiresAt < Date.now());
    const images = await list();
    for (const { id } of images) versions.delete(encodeURIComponent(id));
    for (const [file, version] of versions) {
      if (readFileVersion(join(this.#images, file)) === version) this.remove(decodeURIComponent(file));
    }
    for (const [key, intent] of expired) {
      const brought = images.filter((image) => mayHaveBrought(intent, image));
      // On a full disk the intent stands in for the record, and the list is needed to make room.
      await Promise.all(brought.map(({ id }) => this.#update(id, (known) => known ?? UNVERIFIED))).then(
        () => this.removeIntent(key),
        () => {},
      );
    }
    return images;
  }

  #update(id: string, change: (known?: PullRecord) => PullRecord): Promise<void> {
    return this.#updating.take(async () => {
      const known = this.#read(id);
      const record = change(known);
      if (JSON.stringify(record) !== JSON.stringify(known)) await publish(this.#images, encodeURIComponent(id), record);
    });
  }

  /** A record that cannot be understood grants nothing, and the next pull replaces it. */
  #read(id: string): PullRecord | undefined {
    const text = readIfPresent(join(this.#images, encodeURIComponent(id)));
    return text === undefined ? undefined : (parse<PullRecord>(text) ?? UNVERIFIED);
  }

  #readIntents(): Map<string, PullIntent> {
    return new Map(
      listPublished(this.#intents).flatMap((key) => {
        const intent = parse<PullIntent>(readIfPresent(join(this.#intents, key)) ?? '');
        return intent ? [[key, intent] as const] : [];
      }),
    );
  }
}

/** containerd lists a new image by its ID a moment before it has a name. */
function mayHaveBrought({ name, before }: PullIntent, { id, tags, digests }: Image): boolean {
  const names = [...tags, ...digests];
  return !before.includes(id) && (names.length === 0 || names.includes(name));
}

function listPublished(folder: string): string[] {
  return listIfPresent(folder).filter((file) => !file.endsWith('.draft'));
}

function parse<T>(text: string): T | undefined {
  const { version, ...value } = tryParseJson<{ version?: number }>(text) ?? {};
  return version === VERSION ? (value as T) : undefined;
}

/** Asynchronous, unlike other state files: just after a large pull, a sync can take long enough to hold up pods. */
async function publish(folder: string, file: string, value: object): Promise<void> {
  const draft = join(folder, `${file}.${process.pid}.draft`);
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  await writeFile(draft, JSON.stringify({ version: VERSION, ...value }), { mode: 0o600, flush: true });
  await rename(draft, join(folder, file));
  await flush(folder);
}

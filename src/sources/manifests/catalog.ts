import { join } from 'node:path';
import { errorMessage } from '../../errors/errors.js';
import { rethrowIfExhausted } from '../../errors/exhaustion.js';
import type { Declared } from './declared.js';
import { isKustomization, parseManifest, readManifest } from './folder.js';
import type { ManifestFile } from './read.js';

/** A file that has gone or lost its end may be in the middle of being copied, so it keeps its meaning this long. */
const REWRITE_MS = 5000;
/** A kustomization can fail with no fault in its files, as when a remote base is out of reach. */
const REBUILD_MS = 60_000;
const GONE = 'gone';

interface KnownFile {
  version: string;
  /** From the last time that it could be read. */
  content?: ManifestFile;
  bytes?: Buffer;
  fault?: string;
  /** When it is read again though its version is the same. */
  staleAt?: number;
}

export interface Contents {
  /** By key. An error stands for an object whose file has been broken ever since the agent started. */
  objects: Map<string, Declared | Error>;
  /** The name of each object's file, by key. */
  origins: Record<string, string>;
  faults: string[];
  warnings: string[];
}

/** What the files of a folder declare. A file that breaks goes on meaning what it last meant. */
export class Catalog {
  readonly #folder: string;
  readonly #namespace: string | undefined;
  readonly #isAtomic: boolean;
  #files = new Map<string, KnownFile>();

  /** `isAtomic` says that no file is ever seen in the middle of a change, so that one which has gone is meant to. */
  constructor(folder: string, namespace?: string, isAtomic = false) {
    this.#isAtomic = isAtomic;
    this.#folder = folder;
    this.#namespace = namespace;
  }

  /** Whether an update would change the contents though no file has changed. */
  get isStale(): boolean {
    return [...this.#files.values()].some(isStale);
  }

  /**
   * Reads the files whose version has changed. `origins` are those of the last contents, perhaps of another run.
   * In a shortage it fails, and nothing has changed.
   */
  async update(versions: Map<string, string>, origins: Record<string, string>): Promise<Contents> {
    // Every file is read before the first is parsed, so that they are all of one moment.
    const reads = [...versions].map(async ([name, version]) => [name, await this.#read(name, version)] as const);
    const present = new Map(await Promise.all(reads));
    const gone = [...this.#files]
      .filter(([name, file]) => !this.#isAtomic && !versions.has(name) && !(file.version === GONE && isStale(file)))
      .map(([name, file]) => [name, file.version === GONE ? file : keepForNow(file, GONE)] as const);
    this.#files = new Map([...present, ...gone]);
    const contents: Contents = { objects: new Map(), origins: {}, faults: [], warnings: [] };
    const add = (key: string, name: string, object: Declared | Error): void => {
      const holder = contents.origins[key];
      if (holder === undefined) {
        contents.origins[key] = name;
        contents.objects.set(key, object);
      } else if (holder !== name && 'place' in object) {
        contents.faults.push(`${object.place}: ${key} is also in ${holder}, which is used; rename or remove one`);
      }
    };

    // An object stays with its file, so that a copy made as a backup does not replace it.
    const kustomization = [...present.keys()].find(isKustomization);
    for (const [key, origin] of Object.entries(origins)) {
      const name = kustomization ?? origin;
      const file = present.get(name);
      if (file && !file.content) add(key, name, new Error(`${key} cannot be read: ${file.fault}`));
    }
    const declared = [...present].flatMap(([name, { content }]) =>
      (content?.objects ?? []).map((it) => ({ name, it })),
    );
    for (const { name, it } of declared) if (origins[it.key] === name) add(it.key, name, it);
    for (const { name, it } of declared) add(it.key, name, it);
    for (const [name, { content }] of gone)
      for (const it of content?.objects ?? []) if (!contents.objects.has(it.key)) add(it.key, name, it);

    for (const { fault, content } of present.values()) {
      if (fault) contents.faults.push(fault);
      contents.faults.push(...(content?.unsupported ?? []).map(({ message }) => message));
      contents.warnings.push(...(content?.warnings ?? []));
    }
    return contents;
  }

  async #read(name: string, version: string): Promise<KnownFile> {
    const known = this.#files.get(name);
    if (known?.version === version && !isStale(known)) return known;
    const path = join(this.#folder, name);
    try {
      const { bytes, name: shown } = await readManifest(path);
      const content = await parseManifest(bytes, shown, this.#namespace);
      if (known && known.version !== version && isCutShort(bytes, known.bytes)) return keepForNow(known, version);
      return { version, content, bytes };
    } catch (error) {
      rethrowIfExhausted(error);
      const staleAt = isKustomization(name) ? performance.now() + REBUILD_MS : undefined;
      return { version, content: known?.content, bytes: known?.bytes, fault: errorMessage(error), staleAt };
    }
  }
}

function keepForNow({ content, bytes }: KnownFile, version: string): KnownFile {
  return { version, content, bytes, staleAt: performance.now() + REWRITE_MS };
}

function isStale({ staleAt }: KnownFile): boolean {
  return staleAt !== undefined && staleAt <= performance.now();
}

function isCutShort(bytes: Buffer, before: Buffer | undefined): boolean {
  return before !== undefined && bytes.length < before.length && bytes.equals(before.subarray(0, bytes.length));
}

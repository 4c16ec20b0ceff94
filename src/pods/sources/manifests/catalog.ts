import { join } from 'node:path';
import { messageOf } from '../../../errors/errors.js';
import { rethrowShortage } from '../../../errors/shortage.js';
import type { Declared } from './declared.js';
import { loadManifest } from './folder.js';
import type { ManifestFile } from './read.js';

interface KnownFile {
  version: string;
  /** From the last time that it could be read. */
  content?: ManifestFile;
  fault?: string;
}

export interface Contents {
  /** By key. An error stands for an object whose file has been broken ever since the agent started. */
  objects: Map<string, Declared | Error>;
  /** The name of each object's file, by key. */
  origins: Record<string, string>;
  faults: string[];
  skipped: string[];
}

/** What the files of a folder declare. A file that breaks goes on meaning what it last meant. */
export class Catalog {
  readonly #folder: string;
  readonly #namespace: string | undefined;
  #files = new Map<string, KnownFile>();

  constructor(folder: string, namespace?: string) {
    this.#folder = folder;
    this.#namespace = namespace;
  }

  /**
   * Reads the files whose version has changed. `origins` are those of the last contents, perhaps of another run.
   * In a shortage it fails, and nothing has changed.
   */
  update(versions: Map<string, string>, origins: Record<string, string>): Contents {
    this.#files = new Map([...versions].map(([name, version]) => [name, this.#read(name, version)]));
    const contents: Contents = { objects: new Map(), origins: {}, faults: [], skipped: [] };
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
    for (const [key, name] of Object.entries(origins)) {
      const file = this.#files.get(name);
      if (file && !file.content) add(key, name, new Error(`${key} cannot be read: ${file.fault}`));
    }
    const declared = [...this.#files].flatMap(([name, { content }]) =>
      (content?.objects ?? []).map((it) => ({ name, it })),
    );
    for (const { name, it } of declared) if (origins[it.key] === name) add(it.key, name, it);
    for (const { name, it } of declared) add(it.key, name, it);

    for (const { fault, content } of this.#files.values()) {
      if (fault) contents.faults.push(fault);
      contents.skipped.push(...(content?.skipped ?? []));
    }
    return contents;
  }

  #read(name: string, version: string): KnownFile {
    const known = this.#files.get(name);
    if (known?.version === version) return known;
    try {
      return { version, content: loadManifest(join(this.#folder, name), this.#namespace) };
    } catch (error) {
      rethrowShortage(error);
      return { version, content: known?.content, fault: messageOf(error) };
    }
  }
}

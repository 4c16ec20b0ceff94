import { existsSync, mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { UserError } from '../../errors/errors.js';
import { listIfPresent, publishFile, readIfPresent } from '../../host/files.js';
import { sha256 } from '../../host/sha256.js';
import { type Mapping, valueAt } from '../../kube/plain-data.js';
import type { KubeObject } from '../../kube/types.js';
import type { PodRunner, PodView } from '../../pod-api/runner.js';
import { type Declared, getManifestKey, getObjectKey } from './declared.js';
import { DETACHED, PLAY_ID } from './play-protocol.js';
import { findTemplatePath } from './read.js';
import { ManifestSource, type ManifestSourceOptions } from './source.js';

/** What `agent play -d` has left running: a folder of manifests, a file for each object, that only this node writes. */
export class DetachedPlays {
  readonly source: ManifestSource;
  readonly #folder: string;
  readonly #runner: PodRunner;
  readonly #closing = new AbortController();
  #connected: Promise<void> | undefined;
  #following: Promise<void> | undefined;

  constructor(runner: PodRunner, options: Omit<ManifestSourceOptions, 'name' | 'isPrivate'>) {
    this.#folder = options.folder;
    this.#runner = runner;
    this.source = new ManifestSource({ ...options, name: DETACHED, isPrivate: true });
    mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
  }

  get isEmpty(): boolean {
    return this.#listFiles().length === 0 && this.#listPods().length === 0;
  }

  /** Resolves once the node has the pods of the folder as it is now, and goes on following it. */
  async follow(): Promise<void> {
    this.#connected ??= this.source.preload().then(() => {
      this.#following = this.source.follow(this.#runner.connect(this.source), this.#closing.signal);
    });
    await this.#connected;
    await this.source.sync();
  }

  /** Every pod and workload is marked with `id`, so it runs anew even if its manifest is as it was. */
  async add(objects: Declared[], id: string, replaces: boolean): Promise<void> {
    const files = objects.map((it) => ({ ...it, path: this.#getPath(it.key), text: JSON.stringify(mark(it, id)) }));
    const clash = files.find(({ path, text }) => (readIfPresent(path) ?? text) !== text);
    if (clash && !replaces) {
      throw new UserError(
        `${clash.place}: an earlier play has left ${clash.key}; add --replace, or remove it with --down`,
      );
    }
    for (const { path, text } of files) publishFile(path, text, { durable: true });
    await this.follow();

    const faults = files.flatMap(({ path, place }) =>
      this.source.faults
        .filter((fault) => fault.startsWith(path))
        .map((fault) => place + fault.slice(path.length).replace(/^[:\d]*\d/, '')),
    );
    if (faults.length > 0)
      throw new UserError([...faults, 'the rest is running; "agent play --down" removes it'].join('\n'));
  }

  /** Answers the keys that it had, once their pods are gone. */
  async remove(keys: string[] = this.#listKeys()): Promise<string[]> {
    const present = keys.filter((key) => existsSync(this.#getPath(key)));
    for (const key of present) rmSync(this.#getPath(key));
    await this.follow();
    const isLeaving = ({ pod }: PodView): boolean => !existsSync(this.#getPath(getManifestKey(pod)));
    await new Promise<void>((resolve) => {
      const check = (): void => {
        if (!this.#closing.signal.aborted && this.#listPods().some(isLeaving)) return;
        stopListening();
        this.#closing.signal.removeEventListener('abort', check);
        resolve();
      };
      const stopListening = this.#runner.onChange(check);
      this.#closing.signal.addEventListener('abort', check);
      check();
    });
    this.#closing.signal.throwIfAborted();
    return present;
  }

  async close(): Promise<void> {
    this.#closing.abort(new UserError('the agent is stopping'));
    await this.#connected;
    await this.#following;
    // Later nodes then load none of this.
    if (this.#following && this.isEmpty) rmSync(this.#folder, { recursive: true, force: true });
  }

  #listPods(): PodView[] {
    return this.#runner.list().filter(({ source }) => source === DETACHED);
  }

  #listFiles(): string[] {
    return listIfPresent(this.#folder).filter((name) => name.endsWith('.json'));
  }

  #listKeys(): string[] {
    return this.#listFiles().map((name) => {
      const { kind = '', metadata }: KubeObject = JSON.parse(readIfPresent(join(this.#folder, name)) ?? '');
      return getObjectKey(kind, metadata.namespace ?? '', metadata.name);
    });
  }

  #getPath(key: string): string {
    return join(this.#folder, `${sha256(key).slice(0, 32)}.json`);
  }
}

function mark({ kind, written }: Declared, id: string): Mapping {
  const path = findTemplatePath(kind);
  if (!path) return written;
  const copy = structuredClone(written);
  const template = valueAt(copy, path) as Partial<KubeObject>;
  Object.assign(template, {
    metadata: { ...template.metadata, annotations: { ...template.metadata?.annotations, [PLAY_ID]: id } },
  });
  return copy;
}

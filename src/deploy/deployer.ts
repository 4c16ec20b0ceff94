import { text } from 'node:stream/consumers';
import { UserError } from '../errors/errors.js';
import { deleteIfPresent } from '../kube/apply.js';
import type { KubeClient } from '../kube/client.js';
import { hasStatus, isNotFound } from '../kube/errors.js';
import { apiPath } from '../kube/paths.js';
import type { KubeObject } from '../kube/types.js';
import { list } from '../kube/watch.js';
import { parseExact, stringifyExact } from './exact-json.js';
import type { Manifest, ObjectType } from './manifest.js';

/** The objects of one type in one namespace. The namespace is ignored for a type that has none. */
export interface Collection extends ObjectType {
  namespace?: string;
}

interface Resource {
  name: string;
  kind: string;
  namespaced: boolean;
}

export class UnknownKindError extends UserError {
  override readonly name = 'UnknownKind';
}

/** Reads and writes objects of any kind with the credential of `--deploy-kubeconfig`. */
export class Deployer {
  readonly client: KubeClient;
  readonly signal: AbortSignal;
  readonly #resources = new Map<string, Resource[]>();

  constructor(client: KubeClient, signal: AbortSignal) {
    this.client = client;
    this.signal = signal;
  }

  async isNamespaced(type: ObjectType): Promise<boolean> {
    return (await this.#findResource(type)).namespaced;
  }

  async serves(type: ObjectType): Promise<boolean> {
    try {
      return Boolean(await this.#findResource(type));
    } catch (error) {
      if (error instanceof UnknownKindError) return false;
      throw error;
    }
  }

  async resolvePath(collection: Collection, ...names: string[]): Promise<string> {
    const { name, namespaced } = await this.#findResource(collection);
    // An empty name would turn a call on one object into a call on all.
    if (names.some((segment) => /^\.{0,2}$/.test(segment))) throw new UserError(`give the ${collection.kind}'s name`);
    return apiPath(collection.apiVersion, name, namespaced ? collection.namespace : undefined, ...names);
  }

  async list<T extends KubeObject = Manifest>(collection: Collection, labelSelector?: string): Promise<T[]> {
    const { client, signal } = this;
    return (await list<T>(client, await this.resolvePath(collection), { labelSelector, signal })).items;
  }

  /** The object, with its 64-bit integers exact; undefined if there is none. */
  async find<T extends KubeObject = Manifest>(collection: Collection, name: string): Promise<T | undefined> {
    const path = await this.resolvePath(collection, name);
    try {
      return parseExact(await text(await this.client.stream(path, { signal: this.signal }))) as T;
    } catch (error) {
      if (isNotFound(error)) return undefined;
      throw error;
    }
  }

  /** Server-side apply. It takes back fields that others have changed, and refuses fields that the kind lacks. */
  async apply<T extends Manifest>(object: T, fieldManager = 'skiff'): Promise<T> {
    const { name, namespace } = object.metadata;
    const path = await this.resolvePath({ ...object, namespace }, name);
    const query = { fieldManager, force: true, fieldValidation: 'Strict' };
    return this.client.patch(path, 'apply', Buffer.from(stringifyExact(object)), { query, signal: this.signal });
  }

  /** Deletes an object and what it owns. With `uid`, a namesake is spared. */
  async delete(collection: Collection, name: string, uid?: string): Promise<void> {
    const options = { propagationPolicy: 'Background', preconditions: { uid } };
    await deleteIfPresent(this.client, await this.resolvePath(collection, name), options, { signal: this.signal });
  }

  async scale(collection: Collection, name: string, replicas: number): Promise<void> {
    const path = await this.resolvePath(collection, name, 'scale');
    await this.client.patch(path, 'merge', { spec: { replicas } }, { signal: this.signal });
  }

  async serverVersion(): Promise<string> {
    return (await this.client.get<{ gitVersion: string }>('/version', { signal: this.signal })).gitVersion;
  }

  /** A kind that is not known is asked for again each time, since its definition may have been installed since. */
  async #findResource({ apiVersion, kind }: ObjectType): Promise<Resource> {
    const known = (): Resource | undefined =>
      this.#resources.get(apiVersion)?.find((resource) => resource.kind === kind && !resource.name.includes('/'));
    if (!known()) this.#resources.set(apiVersion, await this.#discover(apiVersion));
    const resource = known();
    if (resource) return resource;
    throw new UnknownKindError(
      `the cluster has no kind ${kind} in ${apiVersion}; check the spelling, or install its CRD`,
    );
  }

  async #discover(apiVersion: string): Promise<Resource[]> {
    const path = apiVersion === 'v1' ? '/api/v1' : `/apis/${apiVersion}`;
    try {
      return (await this.client.get<{ resources?: Resource[] }>(path, { signal: this.signal })).resources ?? [];
    } catch (error) {
      if (hasStatus(error, 404)) return [];
      throw error;
    }
  }
}

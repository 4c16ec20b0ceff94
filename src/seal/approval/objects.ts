// The objects of one pod as they were when it was judged. Its containers are made from these very ones.
import { sha256 } from '../../host/sha256.js';
import type { ConfigMap, PersistentVolume, Secret } from '../../kube/types.js';
import type { PodObjects } from '../../pod-api/source.js';

export type ObjectKind = 'configMap' | 'secret' | 'claimedVolume' | 'runtimeHandler';
export type ObjectReader = Pick<PodObjects, ObjectKind>;
type Found<Kind extends ObjectKind> = Awaited<ReturnType<PodObjects[Kind]>>;

/** A longer value of a ConfigMap stands in an app by its digest. */
const MAX_INLINE_CHARACTERS = 64 * 1024;

export class ObjectSnapshot {
  readonly #objects = new Map<string, unknown>();

  /** Reads an object once, however often it is asked for. */
  async read<Kind extends ObjectKind>(from: ObjectReader, kind: Kind, name: string): Promise<Found<Kind>> {
    if (!this.has(kind, name)) {
      const found = (await from[kind](name)) as Found<Kind>;
      if (!this.has(kind, name)) this.set(kind, name, found);
    }
    return this.get(kind, name);
  }

  has(kind: ObjectKind, name: string): boolean {
    return this.#objects.has(`${kind}/${name}`);
  }

  get<Kind extends ObjectKind>(kind: Kind, name: string): Found<Kind> {
    return this.#objects.get(`${kind}/${name}`) as Found<Kind>;
  }

  set<Kind extends ObjectKind>(kind: Kind, name: string, found: Found<Kind>): void {
    this.#objects.set(`${kind}/${name}`, found);
  }

  /** By `KIND/NAME`. They let a later agent tell whether an object is still the one that was approved. */
  listDigests(): Record<string, string> {
    const entries = [...this.#objects].map(([key, found]) => [
      key,
      digestObject(key.split('/')[0] as ObjectKind, found),
    ]);
    return Object.fromEntries(entries);
  }
}

export interface PinnedObjects {
  /** Absent until this agent has judged the pod itself. */
  snapshot?: ObjectSnapshot;
  digests?: Record<string, string>;
}

/** A view that gives only what was approved, and fails rather than give anything else. */
export function restrictObjects(live: PodObjects, getPinned: () => PinnedObjects): PodObjects {
  async function read<Kind extends ObjectKind>(kind: Kind, name: string): Promise<Found<Kind>> {
    const { snapshot } = getPinned();
    if (snapshot?.has(kind, name)) return snapshot.get(kind, name);
    const found = (await live[kind](name)) as Found<Kind>;
    if (getPinned().digests?.[`${kind}/${name}`] === digestObject(kind, found)) return found;
    throw new Error(`${kind} "${name}" is not as this node's owner approved it, so the pod keeps what it has`);
  }
  return {
    configMap: (name) => read('configMap', name),
    secret: (name) => read('secret', name),
    claimedVolume: (name) => read('claimedVolume', name),
    runtimeHandler: (name) => read('runtimeHandler', name),
    // Their names and addresses would become variables that nobody has approved.
    services: async () => [],
    token: (request) => live.token(request),
    close: () => live.close(),
  };
}

/** All of an object that can reach a container, and no secret. */
export function summarizeObject(kind: ObjectKind, found: unknown): unknown {
  if (found === undefined) return 'missing';
  switch (kind) {
    case 'configMap': {
      const { data, binaryData } = found as ConfigMap;
      const inline = (text: string): unknown => (text.length > MAX_INLINE_CHARACTERS ? digestValue(text) : text);
      return { data: mapValues(data, inline), binaryData: mapValues(binaryData, digestValue) };
    }
    case 'secret':
      return { data: mapValues((found as Secret).data, digestValue) };
    case 'claimedVolume':
      return { ...(found as PersistentVolume).spec, claimRef: undefined, capacity: undefined };
    case 'runtimeHandler':
      return { handler: found };
  }
}

function digestObject(kind: ObjectKind, found: unknown): string {
  return sha256(JSON.stringify(summarizeObject(kind, found)));
}

/** An object, so that no text can pass for it. */
function digestValue(text: string): { sha256: string } {
  return { sha256: sha256(text) };
}

function mapValues(values: Record<string, string> = {}, map: (text: string) => unknown): Record<string, unknown> {
  return Object.fromEntries(Object.entries(values).map(([key, text]) => [key, map(text)]));
}

import { RuntimeError } from '../contract.js';

/** Sandboxes or containers, by ID and by pod. Within a pod each has a name that no other may take. */
export class Inventory<Item extends { id: string }> {
  readonly #kind: string;
  readonly #byId = new Map<string, { item: Item; podUid: string; name: string }>();
  /** A name that is only reserved has no item yet. */
  readonly #byPod = new Map<string, Map<string, Item | undefined>>();

  constructor(kind: string) {
    this.#kind = kind;
  }

  find(id: string): Item | undefined {
    return this.#byId.get(id)?.item;
  }

  get(id: string): Item {
    const item = this.find(id);
    if (!item) throw new RuntimeError('NotFound', `the ${this.#kind} ${id} was not found`);
    return item;
  }

  list(podUid?: string): Item[] {
    if (podUid === undefined) return [...this.#byId.values()].map(({ item }) => item);
    return [...(this.#byPod.get(podUid)?.values() ?? [])].filter((item) => item !== undefined);
  }

  /** Holds the name while `make` runs, and gives it up if that fails. */
  async add(podUid: string, name: string, make: () => Promise<Item>): Promise<Item> {
    const names = this.#byPod.get(podUid) ?? new Map<string, Item | undefined>();
    if (names.has(name))
      throw new RuntimeError('AlreadyExists', `the ${this.#kind} name ${name} is reserved in pod ${podUid}`);
    this.#byPod.set(podUid, names.set(name, undefined));
    try {
      const item = await make();
      this.put(podUid, name, item);
      return item;
    } catch (error) {
      this.#free(podUid, name);
      throw error;
    }
  }

  /** The name is free, or held for this item. */
  put(podUid: string, name: string, item: Item): void {
    this.#byPod.set(podUid, (this.#byPod.get(podUid) ?? new Map<string, Item | undefined>()).set(name, item));
    this.#byId.set(item.id, { item, podUid, name });
  }

  delete(id: string): void {
    const entry = this.#byId.get(id);
    this.#byId.delete(id);
    if (entry) this.#free(entry.podUid, entry.name);
  }

  #free(podUid: string, name: string): void {
    const names = this.#byPod.get(podUid);
    names?.delete(name);
    if (names?.size === 0) this.#byPod.delete(podUid);
  }
}

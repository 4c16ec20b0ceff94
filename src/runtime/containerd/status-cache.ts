interface Stated {
  state: string;
}

/**
 * Remembers the status of sandboxes or containers for as long as lists show them in the same state.
 * Callers that want the same status share one call, so a call that hangs is never piled upon.
 */
export class StatusCache<Status extends Stated> {
  readonly #entries = new Map<string, { state: string; status: Promise<Status | undefined> }>();
  readonly #read: (id: string) => Promise<Status | undefined>;

  /** `read` resolves with undefined for what is gone. */
  constructor(read: (id: string) => Promise<Status | undefined>) {
    this.#read = read;
  }

  /** A status at least as new as the list that gave `id` and `state`. */
  get({ id, state }: { id: string } & Stated): Promise<Status | undefined> {
    const known = this.#entries.get(id);
    if (known?.state === state) return known.status;
    const entry = { state, status: this.#read(id) };
    const drop = (): void => {
      if (this.#entries.get(id) === entry) this.forget(id);
    };
    this.#entries.set(id, entry);
    entry.status.then((status) => {
      if (status) entry.state = status.state;
      else drop();
    }, drop);
    return entry.status;
  }

  forget(id: string): void {
    this.#entries.delete(id);
  }

  /** Forgets all that a full list no longer shows. */
  keepOnly(ids: ReadonlySet<string>): void {
    for (const id of this.#entries.keys()) if (!ids.has(id)) this.forget(id);
  }
}

import type { OwnLists } from './lists.js';
import { POD_UID } from './marks.js';

/**
 * kubelet knows that a container has run only for as long as the runtime has it, and would run a finished one again.
 * So for a kubelet that may return, the last container of each name stays until its sandbox goes. Callers that have
 * removed it no longer see it.
 */
export class LastExits {
  readonly #lists: OwnLists;
  readonly #kept = new Set<string>();

  constructor(lists: OwnLists) {
    this.#lists = lists;
  }

  isHidden(id: string): boolean {
    return this.#kept.has(id);
  }

  /** The IDs of the containers to remove when a caller asks to remove this one. */
  async chooseRemovals(id: string): Promise<string[]> {
    const [own] = await this.#lists.containers({ id });
    if (own?.state !== 'CONTAINER_EXITED') return [id];
    const exits = (await this.#lists.containers({ podUid: own.labels[POD_UID], podSandboxId: own.podSandboxId }))
      .filter(({ metadata, state }) => metadata?.name === own.metadata?.name && state === 'CONTAINER_EXITED')
      .sort((a, b) => (b.metadata?.attempt ?? 0) - (a.metadata?.attempt ?? 0))
      .map((each) => each.id);
    if (exits[0] !== id) return [id];
    this.#kept.add(id);
    return exits.filter((older) => older !== id && this.#kept.has(older));
  }

  forget(id: string): void {
    this.#kept.delete(id);
  }
}

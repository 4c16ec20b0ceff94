import type { CriClient } from '../cri/client.js';
import type { Received, Sent } from '../cri/wire.js';
import { OWNER, POD_UID } from './marks.js';

export type Listed = Received<'Container'> | Received<'PodSandbox'>;

export interface Selection {
  podUid?: string;
  id?: string;
  /** For containers only. */
  podSandboxId?: string;
}

/** Lists what one owner has in the runtime. Every ID that is acted on comes from here, so strangers are never touched. */
export class OwnLists {
  readonly #client: CriClient;
  readonly #owner: string;
  readonly #timeoutMs: number;

  constructor(client: CriClient, owner: string, timeoutMs: number) {
    this.#client = client;
    this.#owner = owner;
    this.#timeoutMs = timeoutMs;
  }

  async sandboxes(selection: Selection, signal?: AbortSignal): Promise<Received<'PodSandbox'>[]> {
    const filter = this.filter(selection);
    return (await this.#client.call('ListPodSandbox', { filter }, { timeoutMs: this.#timeoutMs, signal })).items;
  }

  async containers(selection: Selection, signal?: AbortSignal): Promise<Received<'Container'>[]> {
    const filter = this.filter(selection);
    return (await this.#client.call('ListContainers', { filter }, { timeoutMs: this.#timeoutMs, signal })).containers;
  }

  filter({ podUid, ...ids }: Selection): Sent<'ContainerStatsFilter'> {
    return { ...ids, labelSelector: { [OWNER]: this.#owner, ...(podUid !== undefined && { [POD_UID]: podUid }) } };
  }
}

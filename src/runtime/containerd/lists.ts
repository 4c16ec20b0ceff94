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
  readonly #adoptsUnmarked: boolean;

  /** With `adoptsUnmarked`, pods that have no owner's label, as kubelet's have none, are this owner's too. */
  constructor(client: CriClient, owner: string, timeoutMs: number, adoptsUnmarked = false) {
    this.#adoptsUnmarked = adoptsUnmarked;
    this.#client = client;
    this.#owner = owner;
    this.#timeoutMs = timeoutMs;
  }

  async sandboxes(selection: Selection, signal?: AbortSignal): Promise<Received<'PodSandbox'>[]> {
    const filter = this.filter(selection);
    return (await this.#client.call('ListPodSandbox', { filter }, { timeoutMs: this.#timeoutMs, signal })).items.filter(
      (item) => this.#isOwn(item),
    );
  }

  async containers(selection: Selection, signal?: AbortSignal): Promise<Received<'Container'>[]> {
    const filter = this.filter(selection);
    return (
      await this.#client.call('ListContainers', { filter }, { timeoutMs: this.#timeoutMs, signal })
    ).containers.filter((item) => this.#isOwn(item));
  }

  filter({ podUid, ...ids }: Selection): Sent<'ContainerStatsFilter'> {
    return {
      ...ids,
      labelSelector: {
        ...(!this.#adoptsUnmarked && { [OWNER]: this.#owner }),
        ...(podUid !== undefined && { [POD_UID]: podUid }),
      },
    };
  }

  #isOwn({ labels }: Listed): boolean {
    return !this.#adoptsUnmarked || (POD_UID in labels && (labels[OWNER] ?? this.#owner) === this.#owner);
  }
}

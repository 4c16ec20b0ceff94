import { hasCode } from '../../errors/errors.js';
import { grantAccess, hasAccess } from '../../images/access.js';
import { filterUnused } from '../../images/collection.js';
import type { DiskUsage, Image, ImageService, PullOptions } from '../../images/contract.js';
import { parseReference } from '../../images/reference.js';
import { RuntimeError } from '../contract.js';
import type { CriClient } from '../cri/client.js';
import { fromImage } from '../cri/messages/image.js';
import { fromFilesystemUsage } from '../cri/messages/stats.js';
import type { Profile } from './profile.js';
import type { PullRecords } from './pull-records.js';
import type { Timing } from './timing.js';

/** CRI shows no progress, so a slow pull cannot be told from a stalled one. containerd 1.7 ends stalled ones itself. */
const PULL_TIMEOUT_MS = 3_600_000;
/** How long the runtime may go on with a pull that was called off. */
const CANCELLATION_MS = 10_000;

export interface ContainerdImagesOptions {
  client: CriClient;
  timing: Timing;
  profile: () => Promise<Profile>;
  records: PullRecords;
  /** Whether a list brings the records up to date. Only the agent knows that it asks the runtime which they are about. */
  reconciles: boolean;
  /** As under kubelet, an unused image may go even if Skiff did not pull it. */
  collectsAll?: boolean;
  /** Asks the runtime's sandboxes for their pause image. */
  findSandboxImage?: () => Promise<string | undefined>;
}

/** The runtime's images. They have no owner: everyone who uses the runtime shares them. */
export class ContainerdImages implements ImageService {
  readonly #options: ContainerdImagesOptions;
  /** The pause image that a sandbox last named. */
  #seenSandboxImage: string | undefined;

  constructor(options: ContainerdImagesOptions) {
    this.#options = options;
  }

  async inspect(reference: string): Promise<Image | undefined> {
    const image = await this.#status(reference);
    return image && this.#pin(image, await this.#options.profile());
  }

  mayUse(image: Image, reference: string, credentialIds: string[]): boolean {
    return hasAccess(this.#options.records.find(image).access, reference, credentialIds);
  }

  async pull(reference: string, options: PullOptions = {}): Promise<Image> {
    const { credentialIds, kept, signal } = options;
    const { name, full } = parseReference(reference);
    const { client, records } = this.#options;
    const before = await this.#list();
    const owners = before.filter((image) => !records.find(image).access);
    const intent = { name: full, before: before.map(({ id }) => id), expiresAt: Date.now() + PULL_TIMEOUT_MS };
    const key = credentialIds && (await records.putIntent(intent));

    const request = { image: { image: reference }, auth: options.login };
    const { imageRef } = await client
      .call('PullImage', request, { timeoutMs: PULL_TIMEOUT_MS, signal })
      .catch(async (error: unknown) => {
        const mayHaveArrived = signal?.aborted || hasCode(error, 'Timeout', 'Unavailable');
        if (key && mayHaveArrived) await records.putIntent({ ...intent, expiresAt: Date.now() + CANCELLATION_MS }, key);
        else if (key) records.removeIntent(key);
        throw error;
      });
    const image = await this.#status(imageRef);
    if (!image) throw new RuntimeError('NotFound', `image ${reference} was removed as soon as it was pulled`);
    if (!owners.some(({ id }) => id === image.id)) {
      await records.addPull(image.id, { names: [full], access: grantAccess(name, credentialIds), kept });
    }
    if (key) records.removeIntent(key);
    return this.#pin(image, await this.#options.profile());
  }

  /** Of each image's configuration, a list has only the user. */
  async list(): Promise<Image[]> {
    const images = await this.#list();
    const profile = await this.#options.profile();
    const collectsAll = this.#options.collectsAll && (await this.#identifySandboxImage(images, profile));
    return images.map((image) => this.#pin(image, profile, collectsAll));
  }

  async remove(reference: string): Promise<void> {
    const image = await this.#status(reference);
    await this.#options.client.call(
      'RemoveImage',
      { image: { image: reference } },
      { timeoutMs: this.#options.timing.actionMs },
    );
    if (image) this.#options.records.remove(image.id);
  }

  async usage(): Promise<DiskUsage> {
    const { imageFilesystems } = await this.#options.client.call(
      'ImageFsInfo',
      {},
      { timeoutMs: this.#options.timing.readMs },
    );
    return fromFilesystemUsage(imageFilesystems[0]);
  }

  async copyImage(reference: string, target: string): Promise<void> {
    const { name, snapshotter } = await this.#options.profile();
    if (!snapshotter)
      throw new RuntimeError('Invalid', `an image's files can be read from containerd, but not from ${name}`);
    const { copySnapshot } = await import('./snapshots.js');
    await copySnapshot(
      this.#options.client,
      { reference, snapshotter, timeoutMs: this.#options.timing.actionMs },
      target,
    );
  }

  async #status(reference: string): Promise<Image | undefined> {
    const request = { image: { image: reference }, verbose: true };
    const { image, info } = await this.#options.client.call('ImageStatus', request, {
      timeoutMs: this.#options.timing.readMs,
    });
    return image ? fromImage(image, info) : undefined;
  }

  #list(): Promise<Image[]> {
    const list = async (): Promise<Image[]> => {
      const { images } = await this.#options.client.call('ListImages', {}, { timeoutMs: this.#options.timing.readMs });
      return images.map((image) => fromImage(image));
    };
    return this.#options.reconciles ? this.#options.records.reconcile(list) : list();
  }

  /**
   * Returns whether the pause image can be told from the others. containerd 1 names it. containerd 2 does not, and
   * pins it only if its configuration has the full name, so not as `rancher/pause:3`.
   */
  async #identifySandboxImage(images: Image[], { name, sandboxImage }: Profile): Promise<boolean> {
    if (sandboxImage || name !== 'containerd') return true;
    // A sandbox that cannot be read must not fail the list. The next list asks again.
    const found = await this.#options.findSandboxImage?.().catch(() => undefined);
    this.#seenSandboxImage = found ?? this.#seenSandboxImage;
    // With no sandbox to ask, a pin is trusted: a full disk admits no pod, and so would never be freed.
    return this.#seenSandboxImage !== undefined || images.some(({ pinned }) => pinned);
  }

  /**
   * Only an image that Skiff pulled, under each of its tags, is known to be in a registry. A repository digest says
   * nothing, since imports can have one. containerd 1.6 pins nothing itself.
   */
  #pin(image: Image, profile: Profile, collectsAll = this.#options.collectsAll): Image {
    const { names, kept } = this.#options.records.find(image);
    const wasPulled = names.length > 0 && image.tags.every((tag) => names.includes(tag));
    const sandboxImage = profile.sandboxImage ?? this.#seenSandboxImage;
    const isPause = sandboxImage !== undefined && filterUnused([image], [sandboxImage]).length === 0;
    return {
      ...image,
      pinned: image.pinned || isPause || !(wasPulled || collectsAll),
      ...(kept && { kept }),
    };
  }
}

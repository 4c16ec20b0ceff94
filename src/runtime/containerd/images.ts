import type { DiskUsage, Image, ImageService, PullOptions } from '../../images/contract.js';
import { tryParseReference } from '../../images/reference.js';
import { RuntimeError } from '../contract.js';
import type { CriClient } from '../cri/client.js';
import { fromImage } from '../cri/messages/image.js';
import { fromFilesystemUsage } from '../cri/messages/stats.js';
import type { Profile } from './profile.js';
import type { Timing } from './timing.js';

/** CRI shows no progress, so a slow pull cannot be told from a stalled one. containerd 1.7 ends stalled ones itself. */
const PULL_TIMEOUT_MS = 3_600_000;

/** The runtime's images. They have no owner: everyone who uses the runtime shares them. */
export class ContainerdImages implements ImageService {
  readonly #client: CriClient;
  readonly #timing: Timing;
  readonly #profile: () => Promise<Profile>;

  constructor(client: CriClient, timing: Timing, profile: () => Promise<Profile>) {
    this.#client = client;
    this.#timing = timing;
    this.#profile = profile;
  }

  async inspect(reference: string): Promise<Image | undefined> {
    const request = { image: { image: reference }, verbose: true };
    const { image, info } = await this.#client.call('ImageStatus', request, { timeoutMs: this.#timing.readMs });
    return image ? pin(fromImage(image, info), await this.#profile()) : undefined;
  }

  async pull(reference: string, { login, signal }: PullOptions = {}): Promise<Image> {
    const request = { image: { image: reference }, auth: login };
    const { imageRef } = await this.#client.call('PullImage', request, { timeoutMs: PULL_TIMEOUT_MS, signal });
    const image = await this.inspect(imageRef);
    if (!image) throw new RuntimeError('NotFound', `image ${reference} was removed as soon as it was pulled`);
    return image;
  }

  /** Of each image's configuration, a list has only the user. */
  async list(): Promise<Image[]> {
    const { images } = await this.#client.call('ListImages', {}, { timeoutMs: this.#timing.readMs });
    const profile = await this.#profile();
    return images.map((image) => pin(fromImage(image), profile));
  }

  async remove(reference: string): Promise<void> {
    await this.#client.call('RemoveImage', { image: { image: reference } }, { timeoutMs: this.#timing.actionMs });
  }

  async usage(): Promise<DiskUsage> {
    const { imageFilesystems } = await this.#client.call('ImageFsInfo', {}, { timeoutMs: this.#timing.readMs });
    return fromFilesystemUsage(imageFilesystems[0]);
  }
}

/** containerd 1.6 pins nothing. An image with no manifest digest was imported, and could not be fetched again. */
function pin(image: Image, { sandboxImage = '' }: Profile): Image {
  const pause = tryParseReference(sandboxImage)?.full ?? '';
  const needed = image.digests.length === 0 || [...image.tags, ...image.digests].includes(pause);
  return { ...image, pinned: image.pinned || needed };
}

import { findCause, withCause } from '../../errors/causes.js';
import { errorMessage } from '../../errors/errors.js';
import type { Image, PodLogin } from '../../images/contract.js';
import { parseImageId, parseReference } from '../../images/reference.js';
import { describeMissing, findSimilarNames } from '../../images/similar.js';
import { formatBytes } from '../../kube/quantity.js';
import type { Container } from '../../kube/types.js';
import { WaitingError } from '../../pod-api/plugin.js';
import { type Backoff, delayAfter } from '../../time/backoff.js';
import { type PodContext } from './context.js';

const PULL_BACKOFF: Backoff = { initialMs: 10_000, maxMs: 300_000 };
const PROGRESS_EVERY_MS = 15_000;

/** Gets a pod's images by kubelet's rules, with its reasons, events and back-off. */
export class PodImages {
  readonly #context: PodContext;
  readonly #failures = new Map<string, { count: number; retryAt: number; error: Error }>();
  readonly #prefetched = new Map<string, { name?: string; image: Image }>();

  constructor(context: PodContext) {
    this.#context = context;
  }

  /** Lets the next start pull at once: a pull secret or the spec has changed. */
  resetBackoff(): void {
    this.#failures.clear();
  }

  /** Gets an image ahead of its container's start, for the gate to look at. That start then takes this very one. */
  async prefetch(container: Container, signal: AbortSignal): Promise<Image> {
    const image = await this.ensure(container, signal);
    this.#prefetched.set(container.name, { name: container.image, image });
    return image;
  }

  async ensure(container: Container, signal: AbortSignal): Promise<Image> {
    const prefetched = this.#prefetched.get(container.name);
    this.#prefetched.delete(container.name);
    if (prefetched && prefetched.name === container.image) return prefetched.image;
    const { deps, events } = this.#context;
    const written = container.image ?? '';
    const name = this.#resolve(written);
    const ban = this.#whyNotPull(container, name);

    if (ban || container.imagePullPolicy !== 'Always') {
      const present = await this.#find(new Set([name, written]));
      if (present && (await this.#mayUse(present.image, present.reference))) {
        events.normal('Pulled', `Container image "${name}" already present on machine`, container.name);
        return present.image;
      }
      if (present && ban) {
        throw new WaitingError(
          'ErrImageNeverPull',
          'ErrImageNeverPull',
          `Container image "${name}" was pulled with a login that this pod does not have, and cannot be pulled to check its own: ${ban}. ` +
            'Give the pod the same imagePullSecrets, or open the image to all with "agent image load"',
        );
      }
    }
    if (ban) {
      const images = await deps.runtime.images.list();
      const message = `Container image "${name}" is not present with pull policy of Never: ${describeMissing(name, images)}. It is not pulled: ${ban}`;
      const error = new WaitingError('ErrImageNeverPull', 'ErrImageNeverPull', message);
      throw withCause(error, 'image-absent', ...findSimilarNames(name, images));
    }
    return this.#pullWithBackoff(name, container.name, signal);
  }

  #whyNotPull({ imagePullPolicy }: Container, name: string): string | undefined {
    if (imagePullPolicy === 'Never') return 'its pull policy is Never';
    return parseImageId(name) ? 'it is named by its ID' : this.#context.deps.imagePolicy?.whyNotPull(name);
  }

  async #find(references: Iterable<string>): Promise<{ image: Image; reference: string } | undefined> {
    for (const reference of references) {
      const image = await this.#context.deps.runtime.images.inspect(reference);
      if (image) return { image, reference };
    }
    return undefined;
  }

  async #mayUse(image: Image, reference: string): Promise<boolean> {
    const { deps, setup, checkpoint } = this.#context;
    const { images } = deps.runtime;
    if (images.mayUse(image, reference, [])) return true;
    // A pod that has run the image can restart while its Secrets are out of reach.
    const { pod, runs } = checkpoint.record;
    if (Object.values(runs).some(({ imageRef }) => [image.id, ...image.digests].includes(imageRef))) return true;
    const logins = await setup.pullLogins(pod, reference);
    const credentialIds = logins.flatMap((login) => login.credentialIds);
    return images.mayUse(image, reference, credentialIds);
  }

  #resolve(written: string): string {
    try {
      const name = this.#context.deps.imagePolicy?.resolve(written) ?? written;
      if (!parseImageId(name)) parseReference(name);
      return name;
    } catch (error) {
      throw new WaitingError(
        'InvalidImageName',
        'InspectFailed',
        `Failed to apply default image tag "${written}": ${errorMessage(error)}`,
      );
    }
  }

  async #pullWithBackoff(name: string, container: string, signal: AbortSignal): Promise<Image> {
    const { deps, events } = this.#context;
    const before = this.#failures.get(name);
    if (before && Date.now() < before.retryAt) {
      const message = `Back-off pulling image "${name}": ErrImagePull: ${before.error.message}`;
      throw new WaitingError('ImagePullBackOff', 'BackOff', message, { cause: before.error });
    }
    const began = performance.now();
    events.normal('Pulling', `Pulling image "${name}"`, container);
    try {
      const image = await this.#pull(name, container, signal);
      const seconds = ((performance.now() - began) / 1000).toFixed(3);
      events.normal(
        'Pulled',
        `Successfully pulled image "${name}" in ${seconds}s. Image size: ${image.sizeBytes} bytes.`,
        container,
      );
      this.#failures.delete(name);
      return image;
    } catch (error) {
      signal.throwIfAborted();
      const similar = findSimilarNames(name, await deps.runtime.images.list());
      const message = `Failed to pull image "${name}": ${errorMessage(error)}${similar.length > 0 ? ` (this node has ${similar.join(', ')})` : ''}`;
      const count = (before?.count ?? 0) + 1;
      const failure = new WaitingError('ErrImagePull', 'Failed', message);
      this.#failures.set(name, { count, error: failure, retryAt: Date.now() + delayAfter(count, PULL_BACKOFF) });
      throw withCause(failure, findCause(error)?.code ?? 'image-pull', ...similar);
    }
  }

  /** Tries each login in turn. The first failure is the one to show, as that login was the best match. */
  async #pull(name: string, container: string, signal: AbortSignal): Promise<Image> {
    const { deps, events, setup, checkpoint } = this.#context;
    const own = deps.imagePolicy?.findLogin(name);
    const logins: Partial<PodLogin>[] = [
      ...(await setup.pullLogins(checkpoint.record.pod, name)),
      ...(own ? [{ login: own }] : []),
    ];
    let toldAt = performance.now();
    const onProgress = ({ doneBytes, totalBytes }: { doneBytes: number; totalBytes: number }): void => {
      if (performance.now() - toldAt < PROGRESS_EVERY_MS) return;
      toldAt = performance.now();
      events.normal(
        'Pulling',
        `Pulling image "${name}": ${formatBytes(doneBytes)} of ${formatBytes(totalBytes)}`,
        container,
      );
    };

    const failures: unknown[] = [];
    for (const { login, credentialIds } of logins.length > 0 ? logins : [{}]) {
      try {
        return await deps.runtime.images.pull(name, { login, credentialIds, signal, onProgress });
      } catch (error) {
        failures.push(error);
      }
    }
    throw failures[0];
  }
}

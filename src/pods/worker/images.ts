import { messageOf } from '../../errors/errors.js';
import type { Image, RegistryLogin } from '../../images/contract.js';
import { imageIdIn, parseReference } from '../../images/reference.js';
import { describeMissing, similarNames } from '../../images/similar.js';
import { formatBytes } from '../../kube/quantity.js';
import type { Container } from '../../kube/types.js';
import { type Backoff, delayAfter } from '../../time/backoff.js';
import { type PodContext, Setback } from './context.js';

const PULL_BACKOFF: Backoff = { initialMs: 10_000, maxMs: 300_000 };
const PROGRESS_EVERY_MS = 15_000;

/** Gets a pod's images by kubelet's rules, with its reasons, events and back-off. */
export class PodImages {
  readonly #context: PodContext;
  readonly #failures = new Map<string, { count: number; retryAt: number; message: string }>();

  constructor(context: PodContext) {
    this.#context = context;
  }

  /** Lets the next start pull at once: a pull secret or the spec has changed. */
  forgive(): void {
    this.#failures.clear();
  }

  async ensure(container: Container, signal: AbortSignal): Promise<Image> {
    const { around, story } = this.#context;
    const { images } = around.runtime;
    const written = container.image ?? '';
    const name = this.#resolve(written);
    const ban =
      container.imagePullPolicy === 'Never' ? 'its pull policy is Never' : around.imagePolicy?.whyNotPull(name);

    if (ban || container.imagePullPolicy !== 'Always') {
      const present = (await images.inspect(name)) ?? (name === written ? undefined : await images.inspect(written));
      if (present) {
        story.tell('Pulled', `Container image "${name}" already present on machine`, container.name);
        return present;
      }
    }
    if (ban) {
      const missing = describeMissing(name, await images.list());
      throw new Setback(
        'ErrImageNeverPull',
        'ErrImageNeverPull',
        `Container image "${name}" is not present with pull policy of Never: ${missing}. It is not pulled: ${ban}`,
      );
    }
    return this.#pullWithBackoff(name, container.name, signal);
  }

  #resolve(written: string): string {
    try {
      const name = this.#context.around.imagePolicy?.resolve(written) ?? written;
      if (!imageIdIn(name)) parseReference(name);
      return name;
    } catch (error) {
      throw new Setback(
        'InvalidImageName',
        'InspectFailed',
        `Failed to apply default image tag "${written}": ${messageOf(error)}`,
      );
    }
  }

  async #pullWithBackoff(name: string, container: string, signal: AbortSignal): Promise<Image> {
    const { around, story } = this.#context;
    const before = this.#failures.get(name);
    if (before && Date.now() < before.retryAt) {
      throw new Setback(
        'ImagePullBackOff',
        'BackOff',
        `Back-off pulling image "${name}": ErrImagePull: ${before.message}`,
      );
    }
    const began = performance.now();
    story.tell('Pulling', `Pulling image "${name}"`, container);
    try {
      const image = await this.#pull(name, container, signal);
      const seconds = ((performance.now() - began) / 1000).toFixed(3);
      story.tell(
        'Pulled',
        `Successfully pulled image "${name}" in ${seconds}s. Image size: ${image.sizeBytes} bytes.`,
        container,
      );
      this.#failures.delete(name);
      return image;
    } catch (error) {
      signal.throwIfAborted();
      const similar = similarNames(name, await around.runtime.images.list());
      const message = `Failed to pull image "${name}": ${messageOf(error)}${similar.length > 0 ? ` (this node has ${similar.join(', ')})` : ''}`;
      const count = (before?.count ?? 0) + 1;
      this.#failures.set(name, { count, message, retryAt: Date.now() + delayAfter(count, PULL_BACKOFF) });
      throw new Setback('ErrImagePull', 'Failed', message);
    }
  }

  /** Tries each login in turn. The first failure is the one to show, as that login was the best match. */
  async #pull(name: string, container: string, signal: AbortSignal): Promise<Image> {
    const { around, story, setup, checkpoint } = this.#context;
    const own = around.imagePolicy?.loginFor(name);
    const logins: (RegistryLogin | undefined)[] = [
      ...(await setup.pullLogins(checkpoint.record.pod, name)),
      ...(own ? [own] : []),
    ];
    let toldAt = performance.now();
    const onProgress = ({ doneBytes, totalBytes }: { doneBytes: number; totalBytes: number }): void => {
      if (performance.now() - toldAt < PROGRESS_EVERY_MS) return;
      toldAt = performance.now();
      story.tell(
        'Pulling',
        `Pulling image "${name}": ${formatBytes(doneBytes)} of ${formatBytes(totalBytes)}`,
        container,
      );
    };

    const failures: unknown[] = [];
    for (const login of logins.length > 0 ? logins : [undefined]) {
      try {
        return await around.runtime.images.pull(name, { login, signal, onProgress });
      } catch (error) {
        failures.push(error);
      }
    }
    throw failures[0];
  }
}

import type { Probe } from '../../kube/types.js';

const DEFAULT_PERIOD_SECONDS = 10;
const SHORTEST_GAP_MS = 25;
/** An extra try comes after this share of the time waited so far, which is then the most that it can be late by. */
const GAP_SHARE = 1 / 3;

/**
 * When a probe is tried. The first try comes as soon as the initial delay allows, and while a container is awaited
 * more follow, ever further apart. Only one try in each period counts as a failure, and none before kubelet's first
 * would, so being quick never costs a container its life.
 */
export class Schedule {
  /** The time of the first try. */
  readonly first: number;
  readonly #periodMs: number;
  #countsAt: number;

  constructor({ initialDelaySeconds = 0, periodSeconds }: Probe, startedAt: number) {
    this.#periodMs = (periodSeconds || DEFAULT_PERIOD_SECONDS) * 1000;
    this.first = startedAt + initialDelaySeconds * 1000;
    this.#countsAt = initialDelaySeconds > 0 ? this.first : startedAt + this.#periodMs;
  }

  /** Notes a try that begins now, and says whether its failure would count. */
  begin(now: number): boolean {
    if (now < this.#countsAt) return false;
    this.#countsAt = now + this.#periodMs;
    return true;
  }

  /** The time of the try after one that ends now. */
  next(now: number, isAwaited: boolean): number {
    if (!isAwaited) return this.#countsAt;
    return Math.min(this.#countsAt, now + Math.max((now - this.first) * GAP_SHARE, SHORTEST_GAP_MS));
  }
}

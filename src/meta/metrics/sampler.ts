import { sleepUntil } from '../../time/timers.js';
import { type Collector, type Figure, type Metric, SUBJECT_FIELDS } from './metric.js';

interface Round {
  /** By `performance.now()`. */
  at: number;
  time: number;
  figures: Map<string, Figure>;
}

/** A round answers every question for this long, and no rate is taken over less. */
const FRESH_MS = 500;
/** A rate since an older round would not be the present one. */
const OLDEST_BASELINE_MS = 15_000;

/** Calls one collector when someone asks, and makes rates of its counters. */
export class Sampler {
  readonly #collect: Collector;
  #baseline: Round | undefined;
  #latest: Round | undefined;
  #collecting: Promise<Round> | undefined;

  constructor(collect: Collector) {
    this.#collect = collect;
  }

  /** The first question for a rate takes half a second, since it needs two rounds. */
  async sample(name: string): Promise<Metric[]> {
    const named = ({ figures }: Round): [string, Figure][] => [...figures].filter(([, figure]) => figure.name === name);
    let round = this.#latest && performance.now() - this.#latest.at < FRESH_MS ? this.#latest : await this.#next();
    if (named(round).some(([key, { isCounter }]) => isCounter && !this.#baseline?.figures.has(key))) {
      await sleepUntil(round.at + FRESH_MS);
      round = this.#latest && this.#latest !== round ? this.#latest : await this.#next();
    }
    const { at, time } = round;
    const baseline = this.#baseline;
    return named(round).flatMap(([key, { isCounter, value = 0, ...query }]) => {
      if (!isCounter) return { ...query, value, time };
      // A counter that is new, or that has started again with its container, has no rate yet.
      const before = baseline?.figures.get(key)?.value;
      if (!baseline || before === undefined || value < before) return [];
      return { ...query, value: ((value - before) * 1000) / (at - baseline.at), time };
    });
  }

  /** The names of the metrics that have a value now. */
  async names(): Promise<string[]> {
    return (await this.#collect()).flatMap(({ name, value }) => (Number.isFinite(value) ? name : []));
  }

  #next(): Promise<Round> {
    return (this.#collecting ??= this.#takeRound().finally(() => {
      this.#collecting = undefined;
    }));
  }

  async #takeRound(): Promise<Round> {
    const known = (await this.#collect()).filter(({ value }) => Number.isFinite(value));
    const getFigureKey = (figure: Figure): string =>
      JSON.stringify([figure.name, ...SUBJECT_FIELDS.map((field) => figure[field])]);
    const round = {
      at: performance.now(),
      time: Date.now(),
      figures: new Map(known.map((figure) => [getFigureKey(figure), figure])),
    };
    this.#baseline = this.#latest && round.at - this.#latest.at < OLDEST_BASELINE_MS ? this.#latest : undefined;
    this.#latest = round;
    return round;
  }
}

/** How long the control plane's answers are remembered, in milliseconds. */
export interface ReviewTtls {
  tokens: number;
  allowed: number;
  denied: number;
}

export const REVIEW_TIMEOUT_MS = 10_000;
const MAX_ENTRIES = 1024;

interface Entry<T> {
  answer: T;
  expiresAt: number;
}

/** Remembers the control plane's answers, and not its failures. Callers with the same question share one request. */
export class ReviewCache<T> {
  readonly #getTtlMs: (answer: T) => number;
  readonly #pending = new Map<string, Promise<T>>();
  /** Kept apart, so that a flood of refused callers cannot push the accepted ones out. */
  readonly #accepted = new Map<string, Entry<T>>();
  readonly #refused = new Map<string, Entry<T>>();

  constructor(getTtlMs: (answer: T) => number) {
    this.#getTtlMs = getTtlMs;
  }

  /** How many requests are under way. */
  get pending(): number {
    return this.#pending.size;
  }

  /** A falsy answer from `ask` is a refusal. */
  async get(key: string, ask: () => Promise<T>): Promise<T> {
    const known = this.#accepted.get(key) ?? this.#refused.get(key);
    if (known && known.expiresAt > performance.now()) return known.answer;
    const pending = this.#pending.get(key) ?? this.#remember(key, ask());
    this.#pending.set(key, pending);
    return pending;
  }

  async #remember(key: string, request: Promise<T>): Promise<T> {
    this.#accepted.delete(key);
    this.#refused.delete(key);
    const answer = await request.finally(() => this.#pending.delete(key));
    const entries = answer ? this.#accepted : this.#refused;
    const [oldest] = entries.keys();
    if (oldest !== undefined && entries.size >= MAX_ENTRIES) entries.delete(oldest);
    entries.set(key, { answer, expiresAt: performance.now() + this.#getTtlMs(answer) });
    return answer;
  }
}

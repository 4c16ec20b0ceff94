import { LONGEST_TIMER_MS } from './timers.js';

/** Runs one pass at a time, whenever it is woken. Any number of wake-ups during a pass cause one more pass. */
export class SyncLoop {
  readonly #pass: () => Promise<number | undefined>;
  #running: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #isStale = false;
  #isClosed = false;

  /** `pass` never rejects. It resolves with the time of the next pass, unless only a wake-up is to start one. */
  constructor(pass: () => Promise<number | undefined>) {
    this.#pass = pass;
  }

  get isRunning(): boolean {
    return this.#running !== undefined;
  }

  get isClosed(): boolean {
    return this.#isClosed;
  }

  /** Whether nothing has happened since the pass that is under way began, so that what it has read still holds. */
  get isCurrent(): boolean {
    return !this.#isStale && !this.#isClosed;
  }

  wake(): void {
    this.#isStale = true;
    this.#running ??= Promise.resolve().then(() => this.#run());
  }

  /** Resolves when the pass that is under way, if any, has ended. */
  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    await this.#running;
  }

  async #run(): Promise<void> {
    clearTimeout(this.#timer);
    let wakeAt: number | undefined;
    while (this.#isStale && !this.#isClosed) {
      this.#isStale = false;
      wakeAt = await this.#pass();
    }
    this.#running = undefined;
    if (wakeAt === undefined || !Number.isFinite(wakeAt) || this.#isClosed) return;
    this.#timer = setTimeout(() => this.wake(), Math.min(Math.max(wakeAt - Date.now(), 0), LONGEST_TIMER_MS));
  }
}

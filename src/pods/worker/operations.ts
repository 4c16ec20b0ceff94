import { findCause } from '../../errors/causes.js';
import { errorMessage } from '../../errors/errors.js';
import type { PodEventRecorder } from '../../pod-api/event-recorder.js';
import { WaitingError } from '../../pod-api/plugin.js';
import type { BackoffEntry } from '../../pod-api/record.js';
import { type Backoff, delayAfter } from '../../time/backoff.js';

/** One thing that a worker does in the background. No two of one name run at once. */
export interface Operation {
  name: string;
  /** The reason of the warning event if it fails with anything but a `WaitingError`. */
  failureEvent: string;
  container?: string;
  /** Whether it is pointless, and so aborted, once the plan no longer lists it. */
  isOptional?: boolean;
  /** Whether it starts a container. One such runs at a time, and none once the pod is ending. */
  isStart?: boolean;
  /** Whether it removes something of the pod's. That waits for whatever is being made. */
  isRemoval?: boolean;
  perform(signal: AbortSignal): Promise<void> | void;
}

const RETRY: Backoff = { initialMs: 500, maxMs: 8000, jitter: 0.1 };

/** A worker's running operations, and the back-off of those that have failed. */
export class Operations {
  readonly backoffs = new Map<string, BackoffEntry>();
  readonly #running = new Map<string, { operation: Operation; controller: AbortController }>();
  readonly #events: PodEventRecorder;
  readonly #onSettled: () => void;
  #retryRequests = 0;

  constructor(events: PodEventRecorder, onSettled: () => void) {
    this.#events = events;
    this.#onSettled = onSettled;
  }

  get isIdle(): boolean {
    return this.#running.size === 0;
  }

  isRunning(test: (operation: Operation) => boolean): boolean {
    return [...this.#running.values()].some(({ operation }) => test(operation));
  }

  /** Starts an operation, unless it runs already or is backing off. Returns when to try again in the second case. */
  ensure(operation: Operation, now: number): number | undefined {
    const retryAt = this.backoffs.get(operation.name)?.retryAt ?? 0;
    if (retryAt > now) return retryAt;
    if (this.#running.has(operation.name) || (operation.isStart && this.isRunning(({ isStart }) => isStart === true)))
      return undefined;
    const controller = new AbortController();
    this.#running.set(operation.name, { operation, controller });
    void this.#run(operation, controller.signal);
    return undefined;
  }

  abort(test: (operation: Operation) => boolean = () => true): void {
    for (const { operation, controller } of this.#running.values()) if (test(operation)) controller.abort();
  }

  /** Makes every failed operation due, since what it waited for may have come. */
  retryNow(): void {
    this.#retryRequests++;
    for (const entry of this.backoffs.values()) entry.retryAt = 0;
  }

  /** Notes a failure, records an event unless it repeats the last, and returns when to try again. */
  recordFailure({ name, failureEvent, container }: Omit<Operation, 'perform'>, error: unknown): number {
    const before = this.backoffs.get(name);
    const failures = (before?.failures ?? 0) + 1;
    const { reason, event } =
      error instanceof WaitingError ? error : { reason: 'ContainerCreating', event: failureEvent };
    const message = errorMessage(error);
    const isRetried = !(error instanceof WaitingError) || error.isRetried;
    const retryAt = isRetried ? Date.now() + delayAfter(failures, RETRY) : Number.POSITIVE_INFINITY;
    this.backoffs.set(name, { reason, message, failures, retryAt });
    if (message !== before?.message) this.#events.warn(event, message, container, findCause(error));
    return retryAt;
  }

  async #run(operation: Operation, signal: AbortSignal): Promise<void> {
    const retryRequests = this.#retryRequests;
    try {
      await operation.perform(signal);
      this.backoffs.delete(operation.name);
    } catch (error) {
      if (!signal.aborted) this.recordFailure(operation, error);
      // What it waits for may have come while it ran.
      const entry = this.backoffs.get(operation.name);
      if (entry && retryRequests !== this.#retryRequests) entry.retryAt = 0;
    }
    this.#running.delete(operation.name);
    this.#onSettled();
  }
}

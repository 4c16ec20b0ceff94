import { errorMessage } from '../../errors/errors.js';
import type { PodEventRecorder } from '../../pod-api/event-recorder.js';
import type { BackoffEntry } from '../../pod-api/record.js';
import { type Backoff, delayAfter } from '../../time/backoff.js';
import { WaitingError } from './context.js';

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

/** A worker's running tasks, and the holds that their failures leave. */
export class Operations {
  readonly holds = new Map<string, BackoffEntry>();
  readonly #running = new Map<string, { task: Operation; controller: AbortController }>();
  readonly #events: PodEventRecorder;
  readonly #onSettled: () => void;

  constructor(events: PodEventRecorder, onSettled: () => void) {
    this.#events = events;
    this.#onSettled = onSettled;
  }

  get isIdle(): boolean {
    return this.#running.size === 0;
  }

  isRunning(test: (task: Operation) => boolean): boolean {
    return [...this.#running.values()].some(({ task }) => test(task));
  }

  /** Starts a task, unless it runs already or is held. Returns when to try again in the second case. */
  ensure(task: Operation, now: number): number | undefined {
    const retryAt = this.holds.get(task.name)?.retryAt ?? 0;
    if (retryAt > now) return retryAt;
    if (this.#running.has(task.name) || (task.isStart && this.isRunning(({ isStart }) => isStart === true)))
      return undefined;
    const controller = new AbortController();
    this.#running.set(task.name, { task, controller });
    void this.#run(task, controller.signal);
    return undefined;
  }

  abort(test: (task: Operation) => boolean = () => true): void {
    for (const { task, controller } of this.#running.values()) if (test(task)) controller.abort();
  }

  /** Makes every held task due, since what it waited for may have come. */
  hurry(): void {
    for (const hold of this.holds.values()) hold.retryAt = 0;
  }

  /** Notes a failure, tells of it if it is news, and returns when to try again. */
  hold({ name, failureEvent, container }: Omit<Operation, 'perform'>, error: unknown): number {
    const before = this.holds.get(name);
    const failures = (before?.failures ?? 0) + 1;
    const { reason, event } =
      error instanceof WaitingError ? error : { reason: 'ContainerCreating', event: failureEvent };
    const message = errorMessage(error);
    const retryAt = Date.now() + delayAfter(failures, RETRY);
    this.holds.set(name, { reason, message, failures, retryAt });
    if (message !== before?.message) this.#events.warn(event, message, container);
    return retryAt;
  }

  async #run(task: Operation, signal: AbortSignal): Promise<void> {
    try {
      await task.perform(signal);
      this.holds.delete(task.name);
    } catch (error) {
      if (!signal.aborted) this.hold(task, error);
    }
    this.#running.delete(task.name);
    this.#onSettled();
  }
}

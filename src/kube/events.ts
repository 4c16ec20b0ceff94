import type { Logger } from 'pino';
import { errorMessage } from '../errors/errors.js';
import { type Backoff, delayAfter } from '../time/backoff.js';
import { timestamp } from '../time/timestamp.js';
import type { KubeClient } from './client.js';
import { hasStatus, isInvalid, isNotFound } from './errors.js';
import { EventHistory, type EventInput, type ObjectReference, type Series } from './event-series.js';
import { apiPath } from './paths.js';

export interface EventRecorderOptions {
  client: KubeClient;
  nodeName: string;
  /** Shown as the events' source; `kubelet` unless given, since tools filter on that. */
  component?: string;
  log: Logger;
}

/** Routine events wait until nothing has happened for this long. */
const QUIET_MS = 300;
const AT_ONCE = 4;
/** Of each type. Beyond it the oldest go. */
const MOST_WAITING = 4000;
const BACKOFF: Backoff = { initialMs: 500, maxMs: 10_000, jitter: 0.25 };

/** How long routine events wait for a lull: longer in a larger burst of pods, and not at all if some might be dropped. */
export function computeMaxEventDelay(waiting: number): number {
  return waiting > MOST_WAITING / 2 ? 0 : Math.min(Math.max(3000, 10 * waiting), 10_000);
}

/**
 * Sends events a few at a time, on connections of their own. An event costs the API server as much as a pod's status,
 * so routine ones wait for a lull and take nothing from pods that are starting. Warnings go at once.
 */
export class EventRecorder {
  readonly #options: EventRecorderOptions;
  readonly #client: KubeClient;
  readonly #histories = new Map<string, EventHistory>();
  /** Each series that the API server is behind on, with the time since when. */
  readonly #waiting = { Warning: new Map<Series, number>(), Normal: new Map<Series, number>() };
  #busyAt = 0;
  #failures = 0;
  #timer: NodeJS.Timeout | undefined;
  readonly #sending = new Map<Series, Promise<void>>();
  #retryAt = 0;
  #closing = false;

  constructor(options: EventRecorderOptions) {
    this.#options = options;
    this.#client = options.client.lane({ connections: AT_ONCE, timeoutMs: 10_000 });
  }

  record(about: ObjectReference, input: EventInput): void {
    if (this.#closing) return;
    const history = this.#histories.get(about.uid) ?? new EventHistory();
    this.#histories.set(about.uid, history);
    const series = history.add(about, input, Date.now());
    if (!series) return;
    this.holdBack();
    this.#enqueue(series, performance.now());
    if (!this.#timer || series.type === 'Warning') this.#sendNext();
  }

  /** Delays routine events, because more urgent work is going on. */
  holdBack(): void {
    this.#busyAt = performance.now();
  }

  /** Drops what is remembered of an object that is gone. Its waiting events are still sent. */
  forget(uid: string): void {
    this.#histories.delete(uid);
  }

  forgetUnless(exists: (uid: string) => boolean): void {
    for (const uid of this.#histories.keys()) if (!exists(uid)) this.forget(uid);
  }

  /** Sends what is waiting, for at most `withinMs`. */
  async close(withinMs: number): Promise<void> {
    this.#closing = true;
    const giveUp = setTimeout(() => {
      for (const waiting of Object.values(this.#waiting)) waiting.clear();
      this.#client.close();
    }, withinMs);
    this.#sendNext();
    while (this.#sending.size > 0) await Promise.all(this.#sending.values());
    clearTimeout(this.#timer);
    clearTimeout(giveUp);
    this.#client.close();
  }

  #enqueue(series: Series, since: number): void {
    const waiting = this.#waiting[series.type];
    if (!waiting.has(series)) waiting.set(series, since);
    const [oldest] = waiting.keys();
    if (oldest && waiting.size > MOST_WAITING) waiting.delete(oldest);
  }

  #sendNext(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const longestHoldMs = computeMaxEventDelay(this.#waiting.Normal.size);
    for (const waiting of [this.#waiting.Warning, this.#waiting.Normal]) {
      for (const [series, since] of waiting) {
        if (this.#sending.size >= (this.#failures > 0 ? 1 : AT_ONCE)) return;
        if (this.#sending.has(series)) continue;
        const dueAt =
          series.type === 'Normal' && !this.#closing ? Math.min(this.#busyAt + QUIET_MS, since + longestHoldMs) : 0;
        const holdMs = Math.max(dueAt, this.#retryAt) - performance.now();
        if (holdMs > 0) return this.#sendAfter(holdMs);
        waiting.delete(series);
        this.#sending.set(series, this.#deliver(series, since));
      }
    }
  }

  async #deliver(series: Series, since: number): Promise<void> {
    const isSettled = await this.#send(series);
    this.#sending.delete(series);
    this.#failures = isSettled ? 0 : this.#failures + 1;
    this.#retryAt = isSettled ? 0 : performance.now() + delayAfter(this.#failures, BACKOFF);
    if (!isSettled) this.#enqueue(series, since);
    this.#sendNext();
  }

  #sendAfter(ms: number): void {
    this.#timer = setTimeout(() => this.#sendNext(), ms);
  }

  /** Answers false if the event should be sent again. */
  async #send(series: Series): Promise<boolean> {
    const { about, name, count, message } = series;
    const namespace = about.namespace ?? 'default';
    const latest = { count, message, lastTimestamp: timestamp(series.lastAt) };
    try {
      if (series.created) await this.#client.patch(apiPath('v1', 'events', namespace, name), 'merge', latest);
      else await this.#client.create(apiPath('v1', 'events', namespace), { ...this.#buildEvent(series), ...latest });
      series.created = true;
      return true;
    } catch (error) {
      // An event expires after an hour; one whose creation got no answer may exist.
      if (series.created ? isNotFound(error) : hasStatus(error, 409)) {
        series.created = !series.created;
        return false;
      }
      this.#options.log.debug(`the event ${series.reason} of ${about.name} was not recorded: ${errorMessage(error)}`);
      return isInvalid(error) || isNotFound(error) || hasStatus(error, 403);
    }
  }

  #buildEvent({ about, name, type, reason, firstAt }: Series): object {
    const { nodeName: host, component = 'kubelet' } = this.#options;
    return {
      metadata: { name },
      involvedObject: about,
      type,
      reason,
      firstTimestamp: timestamp(firstAt),
      source: { component, host },
      reportingComponent: component,
      reportingInstance: host,
    };
  }
}

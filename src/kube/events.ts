import type { Logger } from 'pino';
import { messageOf } from '../errors/errors.js';
import { type Backoff, delayAfter } from '../time/backoff.js';
import { timestamp } from '../time/timestamp.js';
import type { KubeClient } from './client.js';
import { hasStatus, isInvalid, isNotFound } from './errors.js';
import { EventHistory, type Happening, type ObjectReference, type Series } from './event-series.js';
import { apiPath } from './paths.js';

export interface EventRecorderOptions {
  client: KubeClient;
  nodeName: string;
  /** Shown as the events' source; `kubelet` unless given, since tools filter on that. */
  component?: string;
  log: Logger;
}

/** Routine events wait until nothing has happened for this long, but never longer than the limit. */
const QUIET_MS = 300;
const LONGEST_HOLD_MS = 5000;
/** Of each type. Beyond it the oldest go. */
const MOST_WAITING = 2000;
const BACKOFF: Backoff = { initialMs: 500, maxMs: 10_000, jitter: 0.25 };

/**
 * Sends events one at a time, on a connection of its own. An event costs the API server as much as a pod's status does,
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
  #sending: Promise<void> | undefined;
  #closing = false;

  constructor(options: EventRecorderOptions) {
    this.#options = options;
    this.#client = options.client.lane({ connections: 1, timeoutMs: 10_000 });
  }

  record(about: ObjectReference, happening: Happening): void {
    if (this.#closing) return;
    const history = this.#histories.get(about.uid) ?? new EventHistory();
    this.#histories.set(about.uid, history);
    const series = history.add(about, happening, Date.now());
    if (!series) return;
    this.holdBack();
    this.#enqueue(series, performance.now());
    if (!this.#timer || (series.type === 'Warning' && this.#failures === 0)) this.#sendNext();
  }

  /** Says that more urgent work is going on. */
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
    while (this.#sending) await this.#sending;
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
    if (this.#sending) return;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const [next] = this.#waiting.Warning.size > 0 ? this.#waiting.Warning : this.#waiting.Normal;
    if (!next) return;
    const [series, since] = next;
    const holdMs = Math.min(this.#busyAt + QUIET_MS, since + LONGEST_HOLD_MS) - performance.now();
    if (holdMs > 0 && series.type === 'Normal' && !this.#closing) return this.#sendAfter(holdMs);

    this.#waiting[series.type].delete(series);
    this.#sending = this.#send(series).then((isSettled) => {
      this.#sending = undefined;
      this.#failures = isSettled ? 0 : this.#failures + 1;
      if (isSettled) return this.#sendNext();
      if (this.#closing) return;
      this.#enqueue(series, since);
      this.#sendAfter(delayAfter(this.#failures, BACKOFF));
    });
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
      else await this.#client.create(apiPath('v1', 'events', namespace), { ...this.#eventOf(series), ...latest });
      series.created = true;
      return true;
    } catch (error) {
      // An event expires after an hour; one whose creation got no answer may exist.
      if (series.created ? isNotFound(error) : hasStatus(error, 409)) {
        series.created = !series.created;
        return false;
      }
      this.#options.log.debug(`the event ${series.reason} of ${about.name} was not recorded: ${messageOf(error)}`);
      return isInvalid(error) || isNotFound(error) || hasStatus(error, 403);
    }
  }

  #eventOf({ about, name, type, reason, firstAt }: Series): object {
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

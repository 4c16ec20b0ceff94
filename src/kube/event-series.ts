// Folds repeated events into one, by the rules and figures of client-go's event correlator.

export interface ObjectReference {
  apiVersion: string;
  kind: string;
  name: string;
  uid: string;
  namespace?: string;
  fieldPath?: string;
}

export interface EventInput {
  type: 'Normal' | 'Warning';
  reason: string;
  message: string;
}

/** One Event object: something that has happened `count` times. */
export interface Series extends EventInput {
  about: ObjectReference;
  name: string;
  count: number;
  firstAt: number;
  lastAt: number;
  /** Whether the API server has it. */
  created?: boolean;
}

/** From this many different messages for one reason on, they share one event. */
const MOST_MESSAGES = 10;
/** A reason that has been quiet this long starts afresh. */
const SIMILAR_MS = 600_000;
const BURST = 25;
const REFILL_MS = 300_000;
const LONGEST_MESSAGE = 4096;
const COMBINED = '(combined from similar events): ';

let lastStamp = 0;

/** The events of one object. */
export class EventHistory {
  readonly #byReason = new Map<string, { lastAt: number; byMessage: Map<string, Series> }>();
  /** When each type's allowance will be whole again. Each has its own, so that routine events cannot hide a warning. */
  readonly #refilledAt = { Normal: 0, Warning: 0 };

  /** Counts an event. Returns its series if that should be sent now; if not, the count goes out with a later one. */
  add(about: ObjectReference, { type, reason, message: whole }: EventInput, now: number): Series | undefined {
    const key = `${about.fieldPath} ${type} ${reason}`;
    let similar = this.#byReason.get(key);
    if (!similar) {
      similar = { lastAt: now, byMessage: new Map() };
      this.#byReason.set(key, similar);
    }
    const message = whole.slice(0, LONGEST_MESSAGE);
    const { byMessage } = similar;
    if (!byMessage.has(message) && now - similar.lastAt > SIMILAR_MS) byMessage.clear();
    similar.lastAt = now;

    const slot = byMessage.has(message) || byMessage.size < MOST_MESSAGES - 1 ? message : COMBINED;
    const series = byMessage.get(slot) ?? {
      about,
      type,
      reason,
      message,
      name: generateName(about, now),
      count: 0,
      firstAt: now,
      lastAt: now,
    };
    byMessage.set(slot, series);
    series.count += 1;
    series.lastAt = now;
    if (slot === COMBINED) series.message = COMBINED + message;
    return this.#takeAllowance(type, now) ? series : undefined;
  }

  #takeAllowance(type: EventInput['type'], now: number): boolean {
    const refilledAt = Math.max(this.#refilledAt[type], now) + REFILL_MS;
    if (refilledAt - now > BURST * REFILL_MS) return false;
    this.#refilledAt[type] = refilledAt;
    return true;
  }
}

/** Names sort in the order of events, which is how kubectl shows those of one second. */
function generateName(about: ObjectReference, now: number): string {
  lastStamp = Math.max(lastStamp + 1, now * 1000);
  return `${about.name.slice(0, 230).replace(/[-.]+$/, '')}.${(BigInt(lastStamp) * 1000n).toString(16)}`;
}

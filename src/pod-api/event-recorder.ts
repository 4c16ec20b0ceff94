import type { Cause } from '../errors/causes.js';
import type { PodView } from './runner.js';
import type { PodEvent } from './source.js';

const MAX_EVENTS = 30;
const MAX_STEPS = 40;

/** What has happened to a pod under this agent, kept so that someone who asks why can be told. */
export class PodEventRecorder {
  readonly history: PodView['history'][number][] = [];
  readonly timeline: PodView['timeline'][number][] = [];
  readonly #send: (event: PodEvent) => void;

  constructor(send: (event: PodEvent) => void) {
    this.#send = send;
  }

  readonly record = (event: PodEvent): void => {
    // A probe that fails every second must not push the rest out.
    const repeated = this.history.findIndex(
      ({ reason, message, container }) =>
        reason === event.reason && message === event.message && container === event.container,
    );
    const [before] = repeated >= 0 ? this.history.splice(repeated, 1) : [];
    this.history.push({ ...event, cause: event.cause ?? before?.cause, at: Date.now() });
    if (this.history.length > MAX_EVENTS) this.#dropOldest();
    this.#send(event);
  };

  normal(reason: string, message: string, container?: string): void {
    this.record({ type: 'Normal', reason, message, container });
  }

  warn(reason: string, message: string, container?: string, cause?: Cause): void {
    this.record({ type: 'Warning', reason, message, container, ...(cause && { cause }) });
  }

  /** Spares each container's last cause: an obstacle is reported only once, however long it lasts. */
  #dropOldest(): void {
    const lastCauses = new Map(this.history.filter(({ cause }) => cause).map((event) => [event.container, event]));
    const index = this.history.findIndex((event) => lastCauses.get(event.container) !== event);
    this.history.splice(index, 1);
  }

  /** Notes when a step of the pod's start was first reached. */
  mark(step: string): void {
    if (this.timeline.length < MAX_STEPS && !this.timeline.some((reached) => reached.step === step)) {
      this.timeline.push({ step, at: Date.now() });
    }
  }
}

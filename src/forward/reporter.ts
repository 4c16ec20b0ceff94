import { isDeepStrictEqual } from 'node:util';
import type { Pod, PodStatus } from '../kube/types.js';
import type { PodView } from '../pod-api/runner.js';
import type { PodEvent, PodSource } from '../pod-api/source.js';
import { timestamp } from '../time/timestamp.js';
import type { StatusInput } from './status.js';

const MOST_EVENTS = 32;

/** Tells a pod's source, and whoever looks at this node, how the pod is doing. It passes on changes only. */
export class Reporter {
  pod: Pod;
  status: PodStatus;
  dropped = false;
  #source: PodSource;
  readonly #hostIP: () => string;
  readonly #onChange: (view: PodView) => void;
  readonly #history: (PodEvent & { at: number })[] = [];
  readonly #timeline = [{ step: 'seen', at: Date.now() }];

  constructor(pod: Pod, source: PodSource, hostIP: () => string, onChange: (view: PodView) => void) {
    this.pod = pod;
    this.status = pod.status ?? {};
    this.#source = source;
    this.#hostIP = hostIP;
    this.#onChange = onChange;
  }

  get source(): PodSource {
    return this.#source;
  }

  /** A source that takes the place of another has not heard the status yet. */
  set source(source: PodSource) {
    if (source === this.#source) return;
    this.#source = source;
    source.report(this.pod, this.status);
  }

  get view(): PodView {
    const { pod, status, dropped } = this;
    return { pod, status, dropped, source: this.#source.name, history: this.#history, timeline: this.#timeline };
  }

  report(derive: (input: StatusInput) => PodStatus): void {
    const status = derive({ pod: this.pod, previous: this.status, hostIP: this.#hostIP(), now: timestamp() });
    if (isDeepStrictEqual(status, this.status)) return;
    this.status = status;
    if (status.phase === 'Running') this.reach('started');
    if (!this.dropped) this.#source.report(this.pod, status);
    this.#onChange(this.view);
  }

  record(event: PodEvent): void {
    if (this.#history.push({ ...event, at: Date.now() }) > MOST_EVENTS) this.#history.shift();
    if (!this.dropped) this.#source.record(this.pod, event);
  }

  reach(step: string): void {
    if (this.#timeline.every((reached) => reached.step !== step)) this.#timeline.push({ step, at: Date.now() });
  }
}

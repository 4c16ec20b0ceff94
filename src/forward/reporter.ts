import { isDeepStrictEqual } from 'node:util';
import type { Pod, PodStatus } from '../kube/types.js';
import { PodEventRecorder } from '../pod-api/event-recorder.js';
import { combineHooks } from '../pod-api/hooks.js';
import { hasFinished } from '../pod-api/pod.js';
import type { PodView } from '../pod-api/runner.js';
import type { PodSource } from '../pod-api/source.js';
import { parseRuns } from '../pods/worker/initial-record.js';
import { timestamp } from '../time/timestamp.js';
import type { StatusInput } from './status.js';

/** Tells a pod's source, and whoever looks at this node, how the pod is doing. It passes on changes only. */
export class Reporter {
  pod: Pod;
  status: PodStatus;
  dropped = false;
  hooks = combineHooks([]);
  readonly events = new PodEventRecorder((event) => {
    if (!this.dropped) this.#source.record(this.pod, this.hooks.filterEvent(event));
  });
  #source: PodSource;
  readonly #hostIP: () => string;
  readonly #onChange: (view: PodView) => void;
  #isFinalized: boolean;

  constructor(pod: Pod, source: PodSource, hostIP: () => string, onChange: (view: PodView) => void) {
    this.pod = pod;
    this.status = pod.status ?? {};
    this.#source = source;
    this.#hostIP = hostIP;
    this.#onChange = onChange;
    this.#isFinalized = hasFinished(pod.status);
    this.events.mark('seen');
  }

  get source(): PodSource {
    return this.#source;
  }

  /** A source that takes the place of another has not heard the status yet. */
  set source(source: PodSource) {
    if (source === this.#source) return;
    this.#source = source;
    this.#deliver();
  }

  get view(): PodView {
    const { pod, status, dropped } = this;
    const { history, timeline } = this.events;
    return { pod, status, dropped, source: this.#source.name, history, timeline };
  }

  report(derive: (input: StatusInput) => PodStatus): void {
    const input = { pod: this.pod, previous: this.status, hostIP: this.#hostIP(), now: timestamp() };
    const status = this.hooks.filterStatus(derive(input));
    if (isDeepStrictEqual(status, this.status)) return;
    this.status = status;
    if (status.phase === 'Running') this.events.mark('started');
    this.#deliver();
    this.#onChange(this.view);
  }

  /** Runs the hooks that a final status waits for, and then delivers it. Does nothing before the pod has one. */
  async finalize(): Promise<void> {
    if (!this.#needsFinalizing) return;
    const phase = this.status.phase === 'Succeeded' ? 'Succeeded' : 'Failed';
    await this.hooks.beforeFinalStatus?.({ phase, runs: parseRuns(this.status, this.pod.spec) });
    this.#isFinalized = true;
    this.hooks.release();
    this.#deliver();
  }

  get #needsFinalizing(): boolean {
    return hasFinished(this.status) && !this.#isFinalized && this.hooks.beforeFinalStatus !== undefined;
  }

  #deliver(): void {
    if (!this.dropped && !this.#needsFinalizing) this.#source.report(this.pod, this.status);
  }
}

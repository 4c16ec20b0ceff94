import { type Cause, findCause } from '../../errors/causes.js';
import { errorMessage, hasCode } from '../../errors/errors.js';
import type { Probe } from '../../kube/types.js';
import { publishActivity, secondsSince } from '../../log/activity.js';
import type { PodEvent } from '../../pod-api/source.js';
import { sleepUntil } from '../../time/timers.js';
import { explainClosedPort, type ProbeResult, runProbe } from './check.js';
import { Schedule } from './schedule.js';
import type { Target } from './target.js';

export interface ProberOptions extends Target {
  podUid: string;
  startedAt: number;
  /** What the stored status says of this same container, so that nothing flips when the agent restarts. */
  seed?: { started: boolean; ready: boolean };
  record: (event: PodEvent) => void;
  /** Called when `started`, `ready` or `failed` changes; never from the constructor. */
  onChange: () => void;
}

type Kind = 'Startup' | 'Liveness' | 'Readiness';

/** A try that does not count is worth an event only once the container has had this long to come up. */
const QUIET_MS = 1000;
const DEFAULT_FAILURE_THRESHOLD = 3;

/** Runs the probes of one running container. Liveness and readiness wait for the startup probe. */
export class Prober {
  started: boolean;
  ready: boolean;
  /** Set when the container must be stopped. `graceSeconds` is the probe's own grace period. */
  failed?: { probe: 'liveness' | 'startup'; graceSeconds?: number };

  readonly #options: ProberOptions;
  readonly #running = new Map<Kind, AbortController>();

  constructor(options: ProberOptions) {
    const { container, seed } = options;
    this.#options = options;
    this.started = !container.startupProbe || seed?.started === true;
    this.ready = this.started && (!container.readinessProbe || seed?.ready === true);
    if (this.started) this.#watchHealth();
    else this.#watch('Startup', container.startupProbe, (passed) => this.#settleStartup(passed));
  }

  /** For a container that is being stopped anyway. Its readiness is still followed. */
  stopLiveness(): void {
    this.#running.get('Startup')?.abort();
    this.#running.get('Liveness')?.abort();
  }

  stop(): void {
    for (const controller of this.#running.values()) controller.abort();
  }

  #settleStartup(passed: boolean): void {
    if (!passed) return this.#fail('startup', this.#options.container.startupProbe);
    this.#running.get('Startup')?.abort();
    this.started = true;
    this.ready = !this.#options.container.readinessProbe;
    this.#watchHealth();
    this.#options.onChange();
  }

  #watchHealth(): void {
    const { livenessProbe, readinessProbe } = this.#options.container;
    this.#watch('Liveness', livenessProbe, (passed) => {
      if (!passed) this.#fail('liveness', livenessProbe);
    });
    this.#watch('Readiness', readinessProbe, (passed) => {
      if (this.ready === passed) return;
      this.ready = passed;
      this.#options.onChange();
    });
  }

  #fail(probe: 'liveness' | 'startup', spec: Probe | undefined): void {
    this.stopLiveness();
    this.failed = { probe, graceSeconds: spec?.terminationGracePeriodSeconds };
    this.#options.onChange();
  }

  #watch(kind: Kind, probe: Probe | undefined, settle: (passed: boolean) => void): void {
    if (!probe) return;
    const controller = new AbortController();
    this.#running.set(kind, controller);
    void this.#loop(kind, probe, settle, controller.signal);
  }

  /** Calls `settle` after each try that completes or prolongs a run as long as its threshold. */
  async #loop(kind: Kind, probe: Probe, settle: (passed: boolean) => void, signal: AbortSignal): Promise<void> {
    // The schedule runs on the steady clock, so that setting the time neither stalls nor hurries it.
    const startedAt = performance.now() - Math.max(Date.now() - this.#options.startedAt, 0);
    const schedule = new Schedule(probe, startedAt);
    const threshold = probe.failureThreshold || DEFAULT_FAILURE_THRESHOLD;
    const run = { passes: 0, failures: 0 };
    let isAwaited = kind !== 'Liveness' && !this.ready;
    let wasReported = false;

    for (let next = schedule.first; await waitUntil(next, signal); next = schedule.next(performance.now(), isAwaited)) {
      const now = performance.now();
      const counts = schedule.begin(now);
      const isReported: boolean = counts || (!wasReported && now - schedule.first >= QUIET_MS);
      // Listing the pod's listening ports is costly, so it happens at 1, 2, 4… times failureThreshold.
      const findsListeners =
        counts && run.failures + 1 >= threshold && Number.isInteger(Math.log2((run.failures + 1) / threshold));
      const result = await this.#try(kind, probe, { isReported, findsListeners }, signal);
      wasReported ||= isReported;
      if (!signal.aborted && (counts || result?.passed)) this.#publish(kind, result, now);
      if (result?.passed) {
        isAwaited = false;
        run.failures = 0;
        if (++run.passes >= (probe.successThreshold || 1)) settle(true);
      } else if (result && counts) {
        run.passes = 0;
        if (++run.failures >= threshold) settle(false);
      }
    }
  }

  #publish(type: Kind, result: ProbeResult | undefined, began: number): void {
    const { podUid, container } = this.#options;
    const seconds = secondsSince(began);
    publishActivity({ kind: 'probe', podUid, container: container.name, type, passed: result?.passed, seconds });
  }

  /** Undefined if the try says nothing of the container. */
  async #try(
    kind: Kind,
    probe: Probe,
    { isReported, findsListeners }: { isReported: boolean; findsListeners: boolean },
    signal: AbortSignal,
  ): Promise<ProbeResult | undefined> {
    const warn = (reason: string, what: string, cause?: Cause): void => {
      const { record, container } = this.#options;
      if (isReported)
        record({
          type: 'Warning',
          reason,
          message: `${kind} probe ${what}`,
          container: container.name,
          ...(cause && { cause }),
        });
    };
    try {
      const result = await runProbe(probe, this.#options, signal);
      const error = result.passed ? undefined : result.error;
      const closed = findsListeners && error ? await explainClosedPort(probe, error, this.#options) : undefined;
      if (signal.aborted) return undefined;
      if (!result.passed) warn('Unhealthy', `failed: ${result.output}`, closed ?? findCause(error));
      else if (result.warning) warn('ProbeWarning', `warning: ${result.warning}`);
      return result;
    } catch (error) {
      const hasEnded = signal.aborted || hasCode(error, 'NotFound', 'WrongState');
      if (!hasEnded) warn('Unhealthy', `errored and resulted in unknown state: ${errorMessage(error)}`);
      return undefined;
    }
  }
}

/** Whether the time came before the signal. */
async function waitUntil(time: number, signal: AbortSignal): Promise<boolean> {
  await sleepUntil(time, signal);
  return !signal.aborted;
}

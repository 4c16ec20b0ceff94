import { errorMessage } from '../../errors/errors.js';
import type { Container } from '../../kube/types.js';
import type { Run } from '../../pod-api/record.js';
import { sleep, untilAborted } from '../../time/timers.js';
import { runHook } from '../probes/hooks.js';
import type { PodContext } from './context.js';
import { createProbeTarget } from './start.js';

/** As under kubelet, a container has this long after its stop signal, even if its hook has used up the grace period. */
const LEAST_GRACE_SECONDS = 2;

/** Stops one container: its preStop hook, its stop signal, then the kill, all within one deadline that can be moved up. */
export class ContainerStop {
  readonly #context: PodContext;
  readonly #container: Container;
  readonly #run: Run;
  #deadline = Number.POSITIVE_INFINITY;
  #mayBeSignalled = false;
  #hook: 'due' | 'running' | 'over';
  #changed = new AbortController();

  constructor(context: PodContext, container: Container, run: Run) {
    this.#context = context;
    this.#container = container;
    this.#run = run;
    this.#hook = container.lifecycle?.preStop ? 'due' : 'over';
    context.events.normal('Killing', run.stopFor?.message ?? `Stopping container ${container.name}`, container.name);
  }

  get runId(): string {
    return this.#run.id;
  }

  /** A later deadline than the one that stands is ignored. */
  update(deadline: number, mayBeSignalled: boolean): void {
    if (deadline >= this.#deadline && mayBeSignalled === this.#mayBeSignalled) return;
    this.#deadline = Math.min(deadline, this.#deadline);
    this.#mayBeSignalled = mayBeSignalled;
    this.#notify();
  }

  /** Resolves when the container has exited. If the runtime fails it, calling it again does not run the hook again. */
  async perform(signal: AbortSignal): Promise<void> {
    const hook = new AbortController();
    const abandon = (): void => this.#notify();
    signal.addEventListener('abort', abandon);
    try {
      if (this.#hook === 'due' && Date.now() < this.#deadline) void this.#runPreStop(hook.signal);
      while (!signal.aborted && Date.now() < this.#deadline && (this.#hook === 'running' || !this.#mayBeSignalled)) {
        await sleep(this.#deadline - Date.now(), this.#changed.signal);
      }
      hook.abort();
      for (let hasExited = false; !hasExited && !signal.aborted; ) {
        const graceSeconds = Math.max(LEAST_GRACE_SECONDS, Math.ceil((this.#deadline - Date.now()) / 1000));
        const stopping = this.#context.deps.runtime.stopContainer(this.#run.id, graceSeconds);
        hasExited = await Promise.race([
          stopping.then(() => true),
          untilAborted(this.#changed.signal).then(() => false),
        ]);
      }
    } finally {
      signal.removeEventListener('abort', abandon);
    }
  }

  async #runPreStop(signal: AbortSignal): Promise<void> {
    const { name, lifecycle } = this.#container;
    this.#hook = 'running';
    try {
      if (lifecycle?.preStop)
        await runHook(lifecycle.preStop, createProbeTarget(this.#context, this.#container, this.#run.id), signal);
    } catch (error) {
      const cause = signal.aborted ? 'it did not finish within the grace period' : errorMessage(error);
      this.#context.events.warn('FailedPreStopHook', `PreStopHook failed: ${cause}`, name);
    }
    this.#hook = 'over';
    if (!signal.aborted) this.#notify();
  }

  #notify(): void {
    this.#changed.abort();
    this.#changed = new AbortController();
  }
}

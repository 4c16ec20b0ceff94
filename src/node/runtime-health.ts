import { errorMessage } from '../errors/errors.js';
import type { RuntimeInfo } from '../runtime/contract.js';
import { sleep, untilAborted, withTimeout } from '../time/timers.js';

/** What runs this node's pods. */
export interface Checkable {
  name: string;
  info(): Promise<Pick<RuntimeInfo, 'version' | 'notReady' | 'networkNotReady'>>;
  setPodCidrs?(cidrs: string[]): Promise<void>;
}

const TIMEOUT_MS = 10_000;
const RETRY_MS = 500;

/** Whether pods can start, as the runtime says. One that is only restarting does not make the node flap. */
export class RuntimeHealth {
  /** Such as `containerd://1.7.28`; empty until the runtime has answered. */
  version = '';
  problem: string | undefined;
  readonly #runtime: Checkable;
  readonly #patienceMs: number;
  #givenCidrs = '';

  /** Silence becomes a problem after `patienceMs`. */
  constructor(runtime: Checkable, patienceMs = 5000) {
    this.#runtime = runtime;
    this.#patienceMs = patienceMs;
  }

  async check(signal: AbortSignal): Promise<void> {
    const deadline = performance.now() + (this.problem ? 0 : this.#patienceMs);
    while (!signal.aborted) {
      try {
        return await withTimeout(TIMEOUT_MS, signal, (timeout) => this.#ask(timeout));
      } catch (error) {
        if (performance.now() >= deadline && !signal.aborted) {
          this.problem = `container runtime is down: ${errorMessage(error)}`;
          return;
        }
        await sleep(RETRY_MS, signal);
      }
    }
  }

  /** A runtime may need these before its network is ready. It is told once, and again only if they change. */
  async setPodCidrs(cidrs: string[], signal: AbortSignal): Promise<void> {
    if (cidrs.length === 0 || cidrs.join() === this.#givenCidrs) return;
    try {
      await withTimeout(TIMEOUT_MS, signal, async (timeout) => {
        await Promise.race([this.#runtime.setPodCidrs?.(cidrs), untilAborted(timeout)]);
        timeout.throwIfAborted();
      });
      this.#givenCidrs = cidrs.join();
    } catch (error) {
      // The next check tries again. A runtime that is ready has not missed them.
      this.problem &&= `${this.problem}; it did not take the pod CIDR: ${errorMessage(error)}`;
    }
  }

  async #ask(signal: AbortSignal): Promise<void> {
    const info = await Promise.race([this.#runtime.info(), untilAborted(signal)]);
    if (!info) throw signal.reason;
    this.version = `${this.#runtime.name}://${info.version}`;
    this.problem =
      info.notReady ?? (info.networkNotReady && `container runtime network not ready: ${info.networkNotReady}`);
  }
}

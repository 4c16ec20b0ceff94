import { setMaxListeners } from 'node:events';
import { untilAborted } from '../time/timers.js';
import type { Inputs, Lifetime } from './module.js';

/** A module with its types erased, as the engine holds it. */
export interface AnyModule {
  readonly name: string;
  readonly inputs: readonly string[];
  start(inputs: Inputs<Record<string, unknown>>, signal: AbortSignal): Promise<AnyWorker> | AnyWorker;
  filter?(error: unknown): unknown;
}

type AnyWorker = Lifetime & { output?: unknown };

export interface RunEvents {
  started(): void;
  /** Its output is no longer to be used. Resolves when those who used it have ended. */
  withdrawn(): Promise<unknown>;
}

/** One attempt at a module, from its start to the end of its clean-up. */
export class Run {
  /** Set while others may use it. */
  worker?: AnyWorker;
  startedAt?: number;
  /** Whether the engine ended it, and not the module itself. */
  askedToStop = false;
  /** Resolves with its error, if it had one. Never rejects. */
  readonly ended: Promise<unknown>;
  readonly #stop = new AbortController();

  constructor(module: AnyModule, outputs: ReadonlyMap<string, unknown>, events: RunEvents) {
    setMaxListeners(0, this.#stop.signal);
    this.ended = this.#live(module, createInputs(outputs), events).then(
      () => undefined,
      (error: unknown) => {
        const isOwnAbort = this.askedToStop && error instanceof Error && error.name === 'AbortError';
        return module.filter && !isOwnAbort ? module.filter(error) : error;
      },
    );
  }

  get stopping(): boolean {
    return this.#stop.signal.aborted;
  }

  stop(): void {
    this.askedToStop = true;
    this.#stop.abort();
  }

  async #live(module: AnyModule, inputs: Inputs<Record<string, unknown>>, events: RunEvents): Promise<void> {
    const { signal } = this.#stop;
    let worker: AnyWorker | undefined;
    try {
      worker = await module.start(inputs, signal);
      if (!signal.aborted) {
        this.worker = worker;
        this.startedAt = Date.now();
        events.started();
      }
      await (worker.done ?? untilAborted(signal));
    } finally {
      this.#stop.abort();
      if (this.worker) {
        this.worker = undefined;
        await events.withdrawn();
      }
      await worker?.close?.();
    }
  }
}

function createInputs(outputs: ReadonlyMap<string, unknown>): Inputs<Record<string, unknown>> {
  return {
    get(name) {
      if (!outputs.has(name)) throw new Error(`${name} is not among the module's inputs`);
      return outputs.get(name);
    },
  };
}

import type { PullOptions } from '../contract.js';

type Waiter = Pick<PullOptions, 'signal' | 'onProgress'>;

interface Run<T> {
  result: Promise<T>;
  waiters: Set<Waiter>;
  stop: AbortController;
}

/** Runs a piece of work once for all who ask for it meanwhile, and stops it when the last of them gives up. */
export class SharedWork<T> {
  readonly #joinable = new Map<string, Run<T>>();
  readonly #running = new Set<Run<T>>();

  async join(key: string, { signal, onProgress }: Waiter, work: (options: Required<Waiter>) => Promise<T>): Promise<T> {
    signal?.throwIfAborted();
    const run = this.#joinable.get(key) ?? this.#start(key, work);
    const waiter = { onProgress };
    run.waiters.add(waiter);
    let giveUp = (): void => {};
    try {
      return await new Promise<T>((resolve, reject) => {
        giveUp = () => reject(signal?.reason);
        signal?.addEventListener('abort', giveUp);
        run.result.then(resolve, reject);
      });
    } finally {
      signal?.removeEventListener('abort', giveUp);
      run.waiters.delete(waiter);
      if (run.waiters.size === 0) {
        this.#joinable.delete(key);
        run.stop.abort();
      }
    }
  }

  /** Stops all work, and waits until it has cleaned up. */
  async stop(): Promise<void> {
    for (const { stop } of this.#running) stop.abort();
    await Promise.allSettled([...this.#running].map(({ result }) => result));
  }

  #start(key: string, work: (options: Required<Waiter>) => Promise<T>): Run<T> {
    const stop = new AbortController();
    const waiters = new Set<Waiter>();
    const onProgress: Waiter['onProgress'] = (progress) => {
      for (const waiter of waiters) waiter.onProgress?.(progress);
    };
    const run: Run<T> = {
      result: work({ signal: stop.signal, onProgress }).finally(() => this.#running.delete(run)),
      waiters,
      stop,
    };
    this.#joinable.set(key, run);
    this.#running.add(run);
    return run;
  }
}

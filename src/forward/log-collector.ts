import { mkdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { errorMessage } from '../errors/errors.js';
import type { ContainerStatus, Pod } from '../kube/types.js';
import { allStatuses } from '../pod-api/pod.js';
import type { PodEvent } from '../pod-api/source.js';
import type { LogRotator } from '../runtime/log-rotator.js';
import { type Backoff, delayAfter } from '../time/backoff.js';
import { sleep } from '../time/timers.js';
import type { Backend } from './backend.js';
import { CollectedLog } from './log-file.js';

export interface CollectorOptions {
  backend: Backend;
  /** The pod's folder of logs. */
  folder: string;
  rotator: LogRotator;
  signal: AbortSignal;
  record: (event: PodEvent) => void;
  onIdle: () => void;
  /** Copies what has been written so far, and follows nothing. */
  once?: boolean;
}

const RETRY: Backoff = { initialMs: 100, maxMs: 30_000 };
/** After this many failures, the log of a container that has ended is given up. */
const MOST_FAILURES = 8;

export function getLogPath(folder: string, container: string, restartCount: number): string {
  return join(folder, container, `${restartCount}.log`);
}

export function findContainerStatus({ status = {} }: Pick<Pod, 'status'>, name: string): ContainerStatus | undefined {
  return allStatuses(status).find((container) => container.name === name);
}

/** Copies the output of one backing pod's containers to this machine, each run into a file of its own. */
export class LogCollector {
  readonly #options: CollectorOptions;
  readonly #begun = new Set<string>();
  #active = 0;
  #backing: Pod | undefined;
  #hasGivenUp = false;

  constructor(options: CollectorOptions) {
    this.#options = options;
  }

  /** Whether no log is being copied or followed. */
  get idle(): boolean {
    return this.#active === 0;
  }

  /** Whether it is idle, and has given up on no log. */
  get isComplete(): boolean {
    return this.idle && !this.#hasGivenUp;
  }

  /** Takes the newest backing pod, or its absence. */
  update(backing: Pod | undefined): void {
    this.#backing = backing;
    for (const { name, restartCount, state, lastState } of allStatuses(backing?.status ?? {})) {
      const run = `${backing?.metadata.uid}/${name}/${restartCount}`;
      if (this.#begun.has(run) || (state?.waiting && !lastState?.terminated)) continue;
      this.#begun.add(run);
      void this.#collect(name, restartCount);
    }
  }

  async #collect(container: string, restartCount: number): Promise<void> {
    const { folder, rotator, signal, record, onIdle, once } = this.#options;
    const path = getLogPath(folder, container, restartCount);
    const uid = this.#backing?.metadata.uid;
    this.#active++;
    rotator.track({ id: path, logPath: path, state: { is: 'running', startedAt: Date.now() } });
    for (let failures = 0; !signal.aborted; await sleep(delayAfter(failures + 1, RETRY), signal)) {
      const backing = this.#backing;
      const status = backing && backing.metadata.uid === uid && findContainerStatus(backing, container);
      // Only the current run and the one before it can be asked for.
      if (!status || status.restartCount > restartCount + 1) break;
      const previous = status.restartCount > restartCount;
      const hasEnded = once || previous || !status.state?.running;
      const startedAt = Date.now();
      try {
        await this.#copy(backing, { container, previous, follow: !hasEnded }, path);
        if (hasEnded) break;
        failures = Date.now() - startedAt > 1000 ? 0 : Math.min(failures + 1, 4);
      } catch (error) {
        if (++failures < MOST_FAILURES || signal.aborted) continue;
        const message = `cannot copy the log from the other cluster: ${errorMessage(error)}`;
        record({ type: 'Warning', reason: 'FailedLogCollection', message, container });
        if (!hasEnded) continue;
        this.#hasGivenUp = true;
        break;
      }
    }
    rotator.forget(path);
    if (--this.#active === 0) onIdle();
  }

  async #copy(
    backing: Pod,
    query: { container: string; previous: boolean; follow: boolean },
    path: string,
  ): Promise<void> {
    const { backend, signal } = this.#options;
    mkdirSync(dirname(path), { recursive: true });
    const file = new CollectedLog(path);
    const stream = await backend.client.stream(backend.path('pods', backing.metadata.name, 'log'), {
      query: { ...query, timestamps: true, sinceTime: await file.resume(signal) },
      signal,
    });
    for await (const chunk of stream) file.write(chunk);
    if (!query.follow) file.finish();
  }
}

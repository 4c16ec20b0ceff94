// Passes a caller's logs, exec, attach and port-forward on to a backing pod.
import { existsSync } from 'node:fs';
import type { Duplex, Writable } from 'node:stream';
import { hasStatus } from '../kube/errors.js';
import type { Query } from '../kube/paths.js';
import { hasFinished } from '../pod-api/pod.js';
import { type LogOptions, PodAccessError } from '../pod-api/runner.js';
import { getLogDirectory } from '../pods/logs/folders.js';
import { readLog } from '../pods/logs/read.js';
import { dialPortForward, remoteCommand, type Upgrader } from '../streams/client.js';
import { toWantedStreams } from '../streams/command-protocol.js';
import type { ProcessStreams } from '../streams/contract.js';
import { writeAndDrain } from '../streams/write.js';
import { timestamp } from '../time/timestamp.js';
import { findContainerStatus, getLogPath } from './log-collector.js';
import type { Forwarder, ForwarderDeps } from './worker.js';

export class PodAccess {
  readonly #worker: Forwarder;
  readonly #deps: ForwarderDeps;

  constructor(worker: Forwarder, deps: ForwarderDeps) {
    this.#worker = worker;
    this.#deps = deps;
  }

  async logs(container: string, options: LogOptions, out: Writable, signal: AbortSignal): Promise<void> {
    const { reporter, backing } = this.#worker;
    const restartCount = (findContainerStatus(reporter, container)?.restartCount ?? 0) - (options.previous ? 1 : 0);
    const collected = getLogPath(getLogDirectory(this.#deps.options.layout, reporter.pod), container, restartCount);
    const isCollected = (): boolean => findContainerStatus(reporter, container) !== undefined && existsSync(collected);
    if (!backing && isCollected()) return readLog(collected, options, out, signal);

    const { since, stream: _, ...rest } = options;
    const query = { ...rest, container, sinceTime: since === undefined ? undefined : timestamp(since) };
    try {
      const stream = await this.#deps.backend.client.stream(this.#path('log'), { query, signal });
      for await (const chunk of stream) if (!(await writeAndDrain(out, chunk, signal))) return;
    } catch (error) {
      if (hasStatus(error, 404) && isCollected()) return readLog(collected, options, out, signal);
      if (!signal.aborted) throw toAccessError(error);
    }
  }

  /** With no `command`, attaches to the main process. */
  command(
    container: string,
    command: string[] | undefined,
    streams: ProcessStreams,
    signal: AbortSignal,
  ): Promise<number> {
    const query = { container, command, ...toWantedStreams(streams) };
    return remoteCommand(this.#createUpgrader(command ? 'exec' : 'attach', query), streams, signal);
  }

  dial(port: number): Promise<Duplex> {
    return dialPortForward(this.#createUpgrader('portforward', {}), port);
  }

  #createUpgrader(subresource: string, query: Query): Upgrader {
    const path = this.#path(subresource);
    return (headers, signal) =>
      this.#deps.backend.client.upgrade(path, { query, headers, signal }).catch((error: unknown) => {
        throw toAccessError(error);
      });
  }

  #path(subresource: string): string {
    const { backing, reporter } = this.#worker;
    if (backing) return this.#deps.backend.path('pods', backing.metadata.name, subresource);
    const state = hasFinished(reporter.status) ? 'has finished, and is no longer' : 'is not yet';
    const logs = subresource === 'log' && !this.#deps.rotator ? '; this node does not collect logs' : '';
    throw new PodAccessError('NotReady', `pod ${reporter.pod.metadata.name} ${state} in the other cluster${logs}`);
  }
}

function toAccessError(error: unknown): unknown {
  if (!hasStatus(error, 400, 404)) return error;
  return new PodAccessError(error.status === 404 ? 'NotFound' : 'NotReady', `in the other cluster: ${error.message}`);
}

import type { Duplex } from 'node:stream';
import { dialPortForward, remoteCommand, upgraderFor } from '../../streams/client.js';
import { wantedBy } from '../../streams/command-protocol.js';
import type { ProcessStreams } from '../../streams/contract.js';
import type { CommandResult } from '../contract.js';
import type { CriClient } from '../cri/client.js';
import type { Timing } from './timing.js';

/** How long the runtime gets to kill a command at its timeout and say so. A child that holds the output can stall it. */
const KILL_ALLOWANCE_MS = 1000;

/** Reaches into running containers. Streams go through the runtime's own streaming server, by URLs that work once. */
export class Commands {
  readonly #client: CriClient;
  readonly #timeoutMs: number;

  constructor(client: CriClient, timing: Timing) {
    this.#client = client;
    this.#timeoutMs = timing.readMs;
  }

  run(containerId: string, cmd: string[], timeoutSeconds: number, signal?: AbortSignal): Promise<CommandResult> {
    const timeout = Math.ceil(timeoutSeconds);
    const timeoutMs = timeout > 0 ? timeout * 1000 + KILL_ALLOWANCE_MS : Number.POSITIVE_INFINITY;
    return this.#client.call('ExecSync', { containerId, cmd, timeout }, { timeoutMs, signal });
  }

  async exec(containerId: string, cmd: string[], streams: ProcessStreams, signal: AbortSignal): Promise<number> {
    const request = { containerId, cmd, ...wantedBy(streams) };
    const { url } = await this.#client.call('Exec', request, { timeoutMs: this.#timeoutMs, signal });
    return remoteCommand(upgraderFor(url), streams, signal);
  }

  async attach(containerId: string, streams: ProcessStreams, signal: AbortSignal): Promise<void> {
    try {
      const request = { containerId, ...wantedBy(streams) };
      const { url } = await this.#client.call('Attach', request, { timeoutMs: this.#timeoutMs, signal });
      await remoteCommand(upgraderFor(url), streams, signal);
    } catch (error) {
      // Leaving is how an attachment to a container that goes on running ends.
      if (!signal.aborted) throw error;
    }
  }

  async dial(podSandboxId: string, port: number): Promise<Duplex> {
    const request = { podSandboxId, port: [port] };
    const { url } = await this.#client.call('PortForward', request, { timeoutMs: this.#timeoutMs });
    return dialPortForward(upgraderFor(url), port);
  }
}

import { once } from 'node:events';
import { type Duplex, PassThrough } from 'node:stream';
import { errorMessage } from '../../errors/errors.js';
import { createUpgrader, dialPortForward, remoteCommand } from '../../streams/client.js';
import { toWantedStreams } from '../../streams/command-protocol.js';
import type { ProcessStreams } from '../../streams/contract.js';
import { sleep } from '../../time/timers.js';
import type { CommandResult } from '../contract.js';
import type { CriClient } from '../cri/client.js';
import type { Timing } from './timing.js';

/** How long the runtime gets to kill a command at its timeout and say so. A child that holds the output can stall it. */
const KILL_ALLOWANCE_MS = 1000;
const MAX_HOOK_ERROR_BYTES = 64 * 1024;
/** Prints nothing but its command's exit code. The command is passed as arguments, so the shell does not parse it. */
const REPORT_EXIT_CODE = ['sh', '-c', '(exec "$@") >/dev/null; echo $?', 'sh'];
/** A failed hook's last words travel on another stream than its exit code. */
const STDERR_GRACE_MS = 500;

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

  /**
   * containerd reports an exit only once every process has closed the command's output, which a daemon never does.
   * So a shell reports it, where the image has one.
   */
  async runHook(containerId: string, cmd: string[], signal: AbortSignal): Promise<Omit<CommandResult, 'stdout'>> {
    let errors = Buffer.alloc(0);
    const stdout = new PassThrough();
    const stderr = new PassThrough().on('data', (chunk: Buffer) => {
      if (errors.length < MAX_HOOK_ERROR_BYTES) errors = Buffer.concat([errors, chunk]);
    });
    const shell = this.exec(containerId, [...REPORT_EXIT_CODE, ...cmd], { stdout, stderr, tty: false }, signal);
    const reported = once(stdout, 'data').then(([line]) => Number(String(line)));
    try {
      const exitCode = await Promise.race([reported, shell.then((code) => (code === 0 ? reported : code))]);
      if (exitCode !== 0) await Promise.race([shell, sleep(STDERR_GRACE_MS, signal)]);
      return { exitCode, stderr: errors };
    } catch (error) {
      if (!errorMessage(error).includes('"sh": executable file not found')) throw error;
      return this.run(containerId, cmd, 0, signal);
    }
  }

  async exec(containerId: string, cmd: string[], streams: ProcessStreams, signal: AbortSignal): Promise<number> {
    const request = { containerId, cmd, ...toWantedStreams(streams) };
    const { url } = await this.#client.call('Exec', request, { timeoutMs: this.#timeoutMs, signal });
    return remoteCommand(createUpgrader(url), streams, signal);
  }

  async attach(containerId: string, streams: ProcessStreams, signal: AbortSignal): Promise<void> {
    try {
      const request = { containerId, ...toWantedStreams(streams) };
      const { url } = await this.#client.call('Attach', request, { timeoutMs: this.#timeoutMs, signal });
      await remoteCommand(createUpgrader(url), streams, signal);
    } catch (error) {
      // Leaving is how an attachment to a container that goes on running ends.
      if (!signal.aborted) throw error;
    }
  }

  async dial(podSandboxId: string, port: number): Promise<Duplex> {
    const request = { podSandboxId, port: [port] };
    const { url } = await this.#client.call('PortForward', request, { timeoutMs: this.#timeoutMs });
    return dialPortForward(createUpgrader(url), port);
  }
}

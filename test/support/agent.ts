import { join } from 'node:path';
import { execa, type Options, type ResultPromise } from 'execa';
import type { AgentStatus } from '../../src/agent/introspection.js';
import { packageFile } from '../../src/host/package.js';
import { ControlClient } from '../../src/server/control/client.js';
import { temporaryFolder } from './folders.js';
import { waitFor } from './wait.js';

/** The built command. */
export const agentProgram = packageFile('dist/agent.js');

export type CommandOptions = Pick<Options, 'env' | 'cwd' | 'input' | 'uid' | 'gid'>;

/** Runs the command. It never rejects: look at `exitCode`, `stdout` and `stderr`. */
export function runCommand(args: string[], options: CommandOptions = {}) {
  return execa(process.execPath, [agentProgram, ...args], { ...options, reject: false, timeout: 180_000 });
}

export interface AgentOptions extends CommandOptions {
  /** A new folder unless given. */
  root?: string;
  /** A command that `agent run` is handed to, and that becomes it. */
  launcher?: string[];
  /** Another release's command, in place of the built one. */
  program?: string;
  /** Runs `agent kubelet`, so the flags are kubelet's. */
  asKubelet?: boolean;
}

/**
 * `agent run` on a root folder of its own. It can be stopped or killed, and started again; its pods outlive it, until
 * the sandbox of `npm test` ends. The health port is off unless `flags` name one.
 */
export class TestAgent {
  readonly root: string;
  readonly control: ControlClient;
  readonly #command: string[];
  readonly #options: CommandOptions;
  #process?: ResultPromise<{ reject: false }>;
  #output = '';

  constructor(
    flags: string[] = [],
    {
      root = join(temporaryFolder(), 'root'),
      launcher = [],
      program = agentProgram,
      asKubelet,
      ...options
    }: AgentOptions = {},
  ) {
    this.root = root;
    this.control = new ControlClient(root);
    this.#command = [
      ...launcher,
      process.execPath,
      program,
      ...(asKubelet ? ['kubelet'] : ['run', '--root-dir', root]),
      ...flags,
    ];
    this.#options = {
      ...options,
      env: { SKIFF_HEALTH_LISTEN: 'off', ...(asKubelet && { SKIFF_ROOT_DIR: root }), ...options.env },
    };
  }

  get pid(): number | undefined {
    return this.#process?.pid;
  }

  /** The end of its log, over all its starts. */
  output(): string {
    return this.#output;
  }

  /** Starts it and returns at once. */
  launch(): this {
    const [program, ...args] = this.#command;
    this.#process = execa(program, args, { ...this.#options, reject: false, buffer: false, stdout: 'ignore' });
    this.#process.stderr?.on('data', (text) => {
      this.#output = `${this.#output}${String(text)}`.slice(-200_000);
    });
    return this;
  }

  /** Starts it and waits until it is ready. Fails with its log if it is not. */
  async start(): Promise<this> {
    await this.launch().waitUntil('the agent to be ready', async () => (await this.status()).ready);
    return this;
  }

  /** Like `waitFor`, but fails with the agent's log, and at once if the agent has ended. */
  async waitUntil(what: string, check: () => unknown): Promise<void> {
    const hasEnded = () => this.#process?.exitCode !== null || this.#process.signalCode !== null;
    try {
      await waitFor(what, () => hasEnded() || check(), { seconds: 120 });
      if (hasEnded()) throw new Error(`the agent ended before ${what}`);
    } catch (error) {
      throw new Error(`${String(error)}\n${this.#output.slice(-4000)}`);
    }
  }

  status(): Promise<AgentStatus> {
    return this.control.json('/status');
  }

  /** Runs another command on its root folder. */
  cli(...args: string[]) {
    return runCommand(['--root-dir', this.root, ...args], this.#options);
  }

  /** Sends a signal (SIGKILL for a crash), and resolves as `exited` does. */
  stop(signal: NodeJS.Signals = 'SIGTERM'): Promise<number | string | undefined> {
    this.#process?.kill(signal);
    return this.exited();
  }

  /** Resolves with the exit code, or the name of the signal that ended it. */
  async exited(): Promise<number | string | undefined> {
    const result = await this.#process;
    return result?.exitCode ?? result?.signal;
  }

  async restart(signal: NodeJS.Signals = 'SIGTERM'): Promise<void> {
    await this.stop(signal);
    await this.start();
  }
}

export function startAgent(flags?: string[], options?: AgentOptions): Promise<TestAgent> {
  return new TestAgent(flags, options).start();
}

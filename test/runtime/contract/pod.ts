import { readFileSync } from 'node:fs';
import type { SandboxConfig } from '../../../src/runtime/config.js';
import type { Exited, Runtime, RuntimeContainer, Sandbox } from '../../../src/runtime/contract.js';
import { temporaryFolder } from '../../support/folders.js';
import { type ContainerChanges, containerConfig, sandboxConfig } from '../../support/runtime-configs.js';
import { waitFor } from '../../support/wait.js';

/** A script that runs until it is killed. */
export const IDLE = 'exec sleep 3600';

/** A running sandbox, with shorthands for running shell scripts in it. */
export class TestPod {
  #containers = 0;

  private constructor(
    readonly runtime: Runtime,
    readonly image: string,
    readonly config: SandboxConfig,
    readonly sandbox: Sandbox,
  ) {}

  static async run(runtime: Runtime, image: string, changes: Partial<SandboxConfig> = {}): Promise<TestPod> {
    const config = sandboxConfig({ logDirectory: temporaryFolder(), ...changes });
    return new TestPod(runtime, image, config, await runtime.runSandbox(config));
  }

  get uid(): string {
    return this.config.pod.uid;
  }

  create(script: string, changes: ContainerChanges = {}): Promise<string> {
    const { name = `c${this.#containers++}`, attempt = 0 } = changes;
    const defaults = { name, command: ['sh', '-c', script], logPath: `${name}/${attempt}.log` };
    const config = containerConfig(this.image, { ...defaults, pidNamespace: this.config.namespaces.pid, ...changes });
    return this.runtime.createContainer(this.sandbox.id, config, this.config);
  }

  async start(script: string, changes?: ContainerChanges): Promise<string> {
    const id = await this.create(script, changes);
    await this.runtime.startContainer(id);
    return id;
  }

  /** Runs a script to its end, and returns the lines of both its streams. */
  async output(script: string, changes?: ContainerChanges): Promise<string[]> {
    const id = await this.start(`exec 2>&1; ${script}`, changes);
    await this.exit(id);
    return this.lines(id);
  }

  async container(id: string): Promise<RuntimeContainer> {
    const found = (await this.runtime.listContainers(this.uid)).find((container) => container.id === id);
    if (!found) throw new Error(`container ${id} is not listed`);
    return found;
  }

  exit(id: string): Promise<Exited> {
    return waitFor('the container to exit', async () => {
      const { state } = await this.container(id);
      return state.is === 'exited' && state;
    });
  }

  async lines(id: string): Promise<string[]> {
    return readRecords((await this.container(id)).logPath).map(({ text }) => text);
  }

  async untilPrinted(id: string, line: string): Promise<void> {
    await waitFor(`the line "${line}"`, async () => (await this.lines(id)).includes(line));
  }
}

/** The lines of a CRI log. */
export function readRecords(path: string) {
  return readFileSync(path, 'utf8')
    .split('\n')
    .slice(0, -1)
    .map((line) => {
      const [time = '', stream, tag, ...words] = line.split(' ');
      return { time: Date.parse(time), stream, tag, text: words.join(' ') };
    });
}

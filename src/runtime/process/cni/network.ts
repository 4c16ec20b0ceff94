import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage } from '../../../errors/errors.js';
import { publishFile, readIfPresent } from '../../../host/files.js';
import type { SandboxConfig } from '../../config.js';
import type { PodNetwork } from '../network.js';
import { buildCapabilityArgs, formatCniArgs } from './capabilities.js';
import { type NetworkConfig, type PluginConfig, readNetworkConfig } from './config.js';
import { listPodAddresses, type Result, runPlugin } from './plugin.js';

export interface CniOptions {
  confDir: string;
  binDir: string;
  /** Where each attachment is recorded. */
  stateDir: string;
  log: Logger;
}

/** All that undoing an attachment needs, whatever has become of the configuration or the agent since. */
interface Attachment {
  format: 1;
  network: NetworkConfig;
  args: string;
  capabilities: Record<string, unknown>;
  /** The last plugin's, once all have succeeded. */
  result?: Result;
}

/** Pod networks by the standard CNI plugins. The configuration is read for each pod, so it may come later or change. */
export class CniNetwork implements PodNetwork {
  readonly #options: CniOptions;

  constructor(options: CniOptions) {
    this.#options = options;
  }

  notReady(): string | undefined {
    try {
      readNetworkConfig(this.#options.confDir, this.#options.binDir);
      return undefined;
    } catch (error) {
      return errorMessage(error);
    }
  }

  async attach(sandboxId: string, path: string, sandbox: SandboxConfig): Promise<string[]> {
    const { confDir, binDir, stateDir, log } = this.#options;
    const network = readNetworkConfig(confDir, binDir);
    const args = formatCniArgs(sandboxId, sandbox);
    const attachment: Attachment = { format: 1, network, args, capabilities: buildCapabilityArgs(sandbox, network) };
    mkdirSync(stateDir, { recursive: true, mode: 0o700 });
    // On disk before the first plugin runs, since an address once taken outlasts even a power cut.
    this.#record(sandboxId, attachment);
    try {
      let result: Result | undefined;
      for (const plugin of network.plugins) {
        const input = buildPluginInput(plugin, { ...attachment, result });
        result = await runPlugin(input, { command: 'ADD', binDir, sandboxId, path, args });
      }
      const addresses = listPodAddresses(result ?? {});
      if (addresses.length === 0) throw new Error(`CNI network "${network.name}" gave no address; check its "ipam"`);
      this.#record(sandboxId, { ...attachment, result });
      return addresses;
    } catch (error) {
      await this.detach(sandboxId, path).catch((failure: unknown) => {
        // What fails ADD, such as a faulty configuration, often fails DEL as well, and would do so for good.
        log.warn(`cannot undo the network of sandbox ${sandboxId}: ${errorMessage(failure)}`);
        rmSync(this.#getResultFile(sandboxId), { force: true });
      });
      throw error;
    }
  }

  async detach(sandboxId: string, path?: string): Promise<void> {
    const recorded = readIfPresent(this.#getResultFile(sandboxId));
    if (recorded === undefined) return;
    const attachment = JSON.parse(recorded) as Attachment;
    const invocation = {
      command: 'DEL',
      binDir: this.#options.binDir,
      sandboxId,
      path,
      args: attachment.args,
    } as const;
    // One plugin's failure must not keep another from giving back the address.
    const failures: unknown[] = [];
    for (const plugin of attachment.network.plugins.toReversed()) {
      await runPlugin(buildPluginInput(plugin, attachment), invocation).catch((error: unknown) => failures.push(error));
    }
    if (failures.length > 0) throw new Error(failures.map(errorMessage).join('; '));
    rmSync(this.#getResultFile(sandboxId), { force: true });
  }

  #record(sandboxId: string, attachment: Attachment): void {
    publishFile(this.#getResultFile(sandboxId), JSON.stringify(attachment), { durable: true });
  }

  #getResultFile(sandboxId: string): string {
    return join(this.#options.stateDir, `${sandboxId}.json`);
  }
}

function buildPluginInput(plugin: PluginConfig, { network, capabilities, result }: Attachment): PluginConfig {
  const granted = Object.entries(capabilities).filter(([name, value]) => value && plugin.capabilities?.[name]);
  const added = {
    cniVersion: network.cniVersion,
    name: network.name,
    prevResult: result,
    ...(granted.length > 0 && { runtimeConfig: Object.fromEntries(granted) }),
  };
  return { ...plugin, ...added };
}

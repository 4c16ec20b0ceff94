// The agent's side of the seal's relay.
import { packageFile } from '../../host/package.js';
import { RelaySupervisor, type SupervisorOptions } from '../../relay/supervisor.js';
import type { NetworkUsage, UsageQuery } from './protocol.js';
import type { NetworkRules } from './rules.js';

export interface RelayOptions extends Omit<SupervisorOptions, 'command'> {
  /** The bundled program unless given. */
  command?: string[];
}

/** Attaching a pod again ends the connections that its new rules do not allow, and keeps its counters. */
export class RelayClient extends RelaySupervisor<NetworkRules, UsageQuery> {
  constructor({ command = [process.execPath, packageFile('dist/relay.js')], ...options }: RelayOptions) {
    super({ ...options, command });
  }

  /** The counts since the pod was first attached, even once its namespace is gone. Undefined if it is not attached. */
  async usage(podUid: string): Promise<NetworkUsage | undefined> {
    if (!this.list().includes(podUid)) return undefined;
    return (await this.query({ podUid })) as NetworkUsage | undefined;
  }
}

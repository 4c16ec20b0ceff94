import type { Command } from 'commander';
import { UsageError } from '../errors/errors.js';
import { SHORTEST_TOKEN_MS } from '../join/account-token.js';
import { checkJoinAddress, loadAdministratorEndpoint } from '../join/administrator.js';
import { runRegistrar } from '../join/registrar/registrar.js';
import { KubeClient } from '../kube/client.js';
import { consoleSink } from '../log/console.js';
import { Logs } from '../log/logs.js';
import { type ControlPlaneFlags, withControlPlane } from './administration.js';
import { abortOnInterrupt, loadCommandConfig, parseDurationFlag, withExamples, withSettings } from './command.js';

interface Flags extends ControlPlaneFlags {
  credentialTtl?: number;
  podServiceAccounts: string;
  unrestrictedNodes?: boolean;
}

const CREDENTIAL_TTL_MS = 90 * 86_400_000;

export function define(command: Command): void {
  withSettings(withControlPlane(command), '--log-level', '--log-format')
    .option(
      '--credential-ttl <duration>',
      "how long a node's credential lasts if it is not renewed (default: 90d)",
      parseDurationFlag,
    )
    .option('--pod-service-accounts <names>', 'the accounts whose tokens a node may get for its pods', 'default')
    .option('--unrestricted-nodes', 'let nodes set any label and taint, where the API server has no admission policies')
    .action(async (flags: Flags) => {
      const { credentialTtl = CREDENTIAL_TTL_MS } = flags;
      if (credentialTtl < SHORTEST_TOKEN_MS) throw new UsageError('--credential-ttl must be 10m or more');
      if (flags.host) checkJoinAddress(flags.host);
      const { log } = await loadCommandConfig(command);
      const logs = new Logs(log.level);
      logs.addSink(consoleSink(log.format));
      const endpoint = await loadAdministratorEndpoint(flags.kubeconfig);
      const options = {
        client: new KubeClient(endpoint),
        systemNamespace: flags.systemNamespace,
        apiServerUrl: flags.host ?? endpoint.server,
        apiServerCa: flags.caFile ?? endpoint.ca ?? '',
        credentialLifetimeMs: credentialTtl,
        podAccounts: flags.podServiceAccounts.split(/[\s,]+/).filter(Boolean),
        unrestrictedNodes: flags.unrestrictedNodes,
        log: logs.for('registrar'),
      };
      const signal = abortOnInterrupt();
      await runRegistrar(options, signal).catch((error) => {
        if (!signal.aborted) throw error;
      });
    });
  withExamples(command, 'agent registrar --kubeconfig admin.kubeconfig');
}

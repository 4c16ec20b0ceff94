import * as v from 'valibot';
import { UserError } from '../../../errors/errors.js';
import { count } from '../../../kube/watch.js';
import { OptionalText } from '../../helm/request.js';
import { type Kind, toCollection } from '../../kinds.js';
import type { Link } from '../context.js';
import type { CommandContext, Handlers } from '../dispatcher.js';
import { EnvironmentSpec } from '../environment.js';
import type { Environments } from '../environments.js';
import { requirePermission } from '../permissions.js';
import type { Reports } from '../reports/reports.js';

export interface EnvironmentCommandOptions {
  environments: Environments;
  reports: Reports;
  /** The SSH hosts to reach in place of the platform's `gitHost`s. */
  sshHosts: Map<string, string>;
  /** `agent_init` has been carried out for this connection. */
  onInitialised: (connection: AbortSignal) => void;
}

const InitRequest = v.object({
  envs: v.nullish(v.array(EnvironmentSpec), []),
  gitHost: OptionalText,
  repoConcurrencySyncSize: v.nullish(v.pipe(v.number(), v.minValue(0)), 0),
});

export function environmentCommands(link: Link, options: EnvironmentCommandOptions): Handlers {
  const { environments, reports, sshHosts, onInitialised } = options;
  const readSpecs = (call: CommandContext): EnvironmentSpec[] => {
    const { envs, gitHost } = call.read(InitRequest);
    return envs.map((spec) => ({ ...spec, sshHost: sshHosts.get(gitHost) }));
  };
  let initialised: AbortSignal | undefined;

  return {
    agent_init: {
      permission: undefined,
      async run(call): Promise<void> {
        if (initialised !== call.connection) {
          const specs = readSpecs(call);
          if (specs.length > 0) requirePermission(link.allowed, 'environments');
          try {
            await environments.replace(specs, call.read(InitRequest).repoConcurrencySyncSize || 1);
          } finally {
            // The environments that did start are reported on, whatever became of the others.
            if (link.allowed.includes('environments')) reports.restart(call.connection);
          }
          initialised = call.connection;
          onInitialised(call.connection);
        }
        await fetchClusterInfo(link).then(
          (info) => call.reply(info, 'cluster_info'),
          (error: Error) => call.reply(error.message, 'cluster_info_failed'),
        );
      },
      failure: () => ({ type: 'init_agent_failed' }),
    },
    env_create: {
      permission: 'environments',
      async run(call): Promise<void> {
        const [spec] = readSpecs(call);
        if (!spec) throw new UserError('the payload of env_create names no environment');
        await environments.create(spec);
      },
    },
    env_delete: {
      permission: 'environments',
      async run(call): Promise<void> {
        await environments.delete(call.read(EnvironmentSpec).namespace);
        call.reply(call.payload, 'env_stop_succeed');
      },
    },
    git_ops_sync: {
      permission: 'environments',
      async run(call): Promise<void> {
        await environments.refresh(call.namespace);
        call.reply('');
      },
    },
    re_sync: { permission: 'environments', run: (call) => reports.restart(call.connection) },
  };
}

async function fetchClusterInfo({ cluster, clusterId }: Link): Promise<object> {
  const countAll = async (kind: Kind): Promise<number> => {
    if (!cluster || cluster.restricted) return 0;
    const { deployer } = cluster;
    return count(deployer.client, await deployer.resolvePath(toCollection(kind)), deployer.signal);
  };
  const [version, pods, namespaces, nodes] = await Promise.all([
    cluster?.deployer.serverVersion() ?? '',
    countAll('Pod'),
    countAll('Namespace'),
    countAll('Node'),
  ]);
  return { version, pods, namespaces, nodes, clusterId };
}

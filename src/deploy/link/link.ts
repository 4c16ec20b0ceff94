// Puts the link together from its parts.

import { setMaxListeners } from 'node:events';
import { join } from 'node:path';
import type { Logger } from 'pino';
import type { Worker } from '../../engine/module.js';
import { Fatal } from '../../engine/outcomes.js';
import { errorMessage, UsageError } from '../../errors/errors.js';
import { rethrowIfExhausted } from '../../errors/exhaustion.js';
import type { LogSink } from '../../log/logs.js';
import { type AuditPolicy, readPolicy } from '../audit/policy.js';
import type { Cluster } from '../deploy.js';
import type { GitSettings } from '../gitops/gitops.js';
import { type AddressOptions, PlatformAddress } from './address.js';
import { AgentLog } from './agent-log.js';
import { auditCommands } from './commands/audit.js';
import { certManagerCommands } from './commands/cert-manager.js';
import { environmentCommands } from './commands/environments.js';
import { helmCommands, upgradeCommands } from './commands/helm.js';
import { resourceCommands } from './commands/resources.js';
import { statusCommands } from './commands/status.js';
import { streamCommands } from './commands/streams.js';
import { Connection } from './connection.js';
import type { Link } from './context.js';
import { Dispatcher, type Handlers } from './dispatcher.js';
import { Environments } from './environments.js';
import { Outbox } from './outbox.js';
import type { Permission } from './permissions.js';
import { type LocalPods, PodAccess } from './pod-access.js';
import { JobLogs } from './reports/job-logs.js';
import type { ObjectReportOptions } from './reports/objects.js';
import { Reports } from './reports/reports.js';
import type { LinkStatus } from './status.js';

export interface LinkOptions extends AddressOptions {
  folder: string;
  cluster: Cluster | undefined;
  allowed: readonly Permission[];
  git: GitSettings;
  sshHosts: Map<string, string>;
  keepNamespaces: boolean;
  platformId?: string;
  statusIntervalMs: number;
  concurrency: ObjectReportOptions['concurrency'];
  maxPacketBytes: number;
  maxJobLogBytes: number;
  kubectl: string;
  policyFile?: string;
  acmeEmail?: string;
  /** This node's own, while it runs any. */
  localPods(): LocalPods | undefined;
  /** Taps the agent's log, until the returned function is called. */
  tapLog(sink: LogSink): () => void;
  /** Ends the agent, for its supervisor to start it again. */
  restart(): void;
  log: Logger;
}

export function startLink(options: LinkOptions, signal: AbortSignal): Worker<() => LinkStatus> {
  const { cluster, clusterId, allowed, folder, log } = options;
  setMaxListeners(0, signal);
  const policy = cluster?.restricted ? readPolicy(undefined) : readPolicyOrFail(options.policyFile);
  const address = new PlatformAddress(options);
  const outbox = new Outbox(options);
  const link: Link = { address, outbox, clusterId, cluster, allowed, signal, log };

  const pods = new PodAccess(cluster?.deployer, () => options.localPods());
  const jobLogs = new JobLogs(link, { pods, maxBytes: options.maxJobLogBytes });
  const namespaces = (): string[] => environments.all.map(({ spec }) => spec.namespace);
  const reports = new Reports(link, { ...options, jobLogs, namespaces });
  const environments: Environments = new Environments(link, {
    ...options,
    folder: join(folder, 'environments'),
    onChange: () => reports.update(),
  });
  const agentLog = new AgentLog();
  const untap = allowed.includes('agent-log') ? options.tapLog((line) => agentLog.add(line)) : undefined;

  let initialisedOn: AbortSignal | undefined;
  const handlers: Handlers = {
    ...environmentCommands(link, {
      environments,
      reports,
      sshHosts: options.sshHosts,
      onInitialised(connection): void {
        initialisedOn = connection;
      },
    }),
    ...helmCommands(link, jobLogs),
    ...upgradeCommands(link, () => connection.redial()),
    ...certManagerCommands(link, options.acmeEmail),
    ...resourceCommands(link),
    ...statusCommands(link),
    ...streamCommands(link, { ...options, pods, agentLog }),
    ...auditCommands(link, policy),
    restart_agent: { permission: 'restart', run: () => options.restart() },
  };
  const dispatcher = new Dispatcher({ handlers, allowed, outbox, log });
  const connection: Connection = new Connection({
    address,
    outbox,
    onCommand: (...call) => dispatcher.dispatch(...call),
    log,
  });
  const status = (): LinkStatus => ({ initialised: initialisedOn?.aborted === false, namespaces: namespaces() });

  return {
    output: status,
    done: connection.run(signal),
    async close(): Promise<void> {
      untap?.();
      await dispatcher.settled();
      await environments.close();
    },
    problem: () => connection.problem ?? environments.all.map(({ follower }) => follower.problem()).find(Boolean),
    report: () => ({
      platform: address.origin,
      initialised: status().initialised,
      allowed,
      queued: outbox.length,
      environments: Object.fromEntries(
        environments.all.map(({ spec, follower }) => [spec.namespace, follower.report()]),
      ),
    }),
  };
}

function readPolicyOrFail(file: string | undefined): AuditPolicy {
  try {
    return readPolicy(file);
  } catch (error) {
    rethrowIfExhausted(error);
    throw new Fatal(new UsageError(errorMessage(error)));
  }
}

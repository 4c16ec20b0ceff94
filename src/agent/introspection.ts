import type { ModuleReport } from '../engine/report.js';
import { packageVersion } from '../host/package.js';
import { parseLevels } from '../log/levels.js';
import type { SealSummary } from '../seal/seal.js';
import type { Route } from '../server/control/route.js';
import { heapSnapshotRoute, profileRoutes } from '../server/health/profiles.js';
import { timestamp } from '../time/timestamp.js';
import type { Context } from './context.js';
import { healthRoutes } from './health-routes.js';

/** By module, where its report lists them. */
const FAULT_LISTS: Record<string, string> = {
  manifests: 'faults',
  play: 'faults',
  'git-pods': 'faults',
  gitops: 'errors',
};

export interface AgentStatus {
  node: string;
  version: string;
  pid: number;
  rootDir: string;
  /** For commands that read containers' output, and may not have been given the agent's configuration. */
  podLogsDir: string;
  startedAt: string;
  ready: boolean;
  /** The essential modules that are not up, and why. */
  notReady?: string;
  featureFlags: string[];
  /** What is wrong with the manifests of a folder, of git and of detached plays, each with its file and line. */
  manifestFaults: string[];
  modules: ModuleReport[];
  /** Only on a sealed node. */
  seal?: SealSummary;
}

/** The control socket's routes about the agent itself. */
export function introspectionRoutes(context: Context): Route[] {
  const { logs, machineLock } = context;
  return [
    { method: 'GET', path: '/status', handle: () => getAgentStatus(context) },
    { method: 'GET', path: '/lock', handle: () => machineLock.report() },
    { method: 'POST', path: '/reload', handle: ({ signal }) => context.use('reload')(signal) },
    { method: 'GET', path: '/log-level', handle: () => logs.describe() },
    {
      method: 'PUT',
      path: '/log-level',
      handle({ query }) {
        logs.setLevels(parseLevels(query.get('levels') ?? ''), { reset: query.get('reset') === 'true' });
        return logs.describe();
      },
    },
    heapSnapshotRoute,
    ...profileRoutes(),
    ...healthRoutes(context),
  ];
}

function getAgentStatus(context: Context): AgentStatus {
  const { node, rootDir, featureFlags } = context.config;
  const notReady = context.readiness.whyNot();
  const modules = context.report();
  return {
    node: node.name,
    version: packageVersion(),
    pid: process.pid,
    rootDir,
    podLogsDir: context.layout.podLogs,
    startedAt: timestamp(performance.timeOrigin),
    ready: notReady === undefined,
    notReady,
    featureFlags,
    manifestFaults: modules.flatMap(
      ({ name, report }) => (report?.[FAULT_LISTS[name] ?? ''] as string[] | undefined) ?? [],
    ),
    modules,
    seal: context.peek('seal')?.summarize(),
  };
}

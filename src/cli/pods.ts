import type { Command } from 'commander';
import type { ContainerStatus } from '../kube/types.js';
import type { PodView } from '../pods/runner.js';
import { isSidecar } from '../pods/setup/containers.js';
import { allStatuses } from '../pods/statuses.js';
import { agentOf, withExamples } from './command.js';
import { printData, table, withJson } from './output.js';

interface PodSummary {
  namespace: string;
  name: string;
  uid: string;
  source: string;
  phase: string;
  terminating: boolean;
  /** What is wrong, or what it waits for. */
  reason?: string;
  readyContainers: number;
  containers: number;
  restarts: number;
  createdAt?: string;
  status: PodView['status'];
}

export function define(command: Command): void {
  withJson(command)
    .option('-n, --namespace <name>', 'only the pods of this namespace')
    .action(async ({ namespace }: { namespace?: string }) => {
      const views = await (await agentOf(command)).json<PodView[]>('/pods');
      const pods = views.map(summarize).filter((pod) => pod.namespace === (namespace ?? pod.namespace));
      pods.sort((a, b) => a.namespace.localeCompare(b.namespace) || a.name.localeCompare(b.name));
      printData(command, pods, (all) => (all.length > 0 ? describe(all) : 'No pods. Run one with "agent play FILE".'));
    });
  withExamples(command, 'agent pods', 'agent pods -n alice --json');
}

function summarize({ pod: { metadata, spec }, status, source, dropped }: PodView): PodSummary {
  const lasting = [...(spec.initContainers ?? []).filter(isSidecar), ...spec.containers].map(({ name }) => name);
  const statuses = allStatuses(status);
  return {
    namespace: metadata.namespace,
    name: metadata.name,
    uid: metadata.uid,
    source,
    phase: status.phase ?? 'Pending',
    terminating: dropped || metadata.deletionTimestamp !== undefined,
    reason: status.reason ?? reasonOf(status, lasting),
    readyContainers: statuses.filter(({ name, ready }) => ready && lasting.includes(name)).length,
    containers: lasting.length,
    restarts: statuses.reduce((sum, { restartCount }) => sum + restartCount, 0),
    createdAt: metadata.creationTimestamp ?? status.startTime,
    status,
  };
}

function reasonOf(status: PodView['status'], lasting: string[]): string | undefined {
  if (status.phase === 'Succeeded') return undefined;
  const statuses = allStatuses(status);
  const troubleOf = ({ name, state, ready }: ContainerStatus): string | undefined => {
    if (state?.terminated?.exitCode) return `${state.terminated.reason} (exit code ${state.terminated.exitCode})`;
    if (state?.running && !ready) return lasting.includes(name) ? 'NotReady' : 'Initializing';
    return state?.waiting?.reason;
  };
  const troubled = statuses.find(troubleOf);
  return troubled && `${statuses.length > 1 ? `${troubled.name}: ` : ''}${troubleOf(troubled)}`;
}

function describe(pods: PodSummary[]): string {
  const hasReasons = pods.some(({ reason }) => reason);
  return table([
    ['NAMESPACE', 'NAME', 'READY', 'STATUS', 'RESTARTS', 'AGE', 'SOURCE', hasReasons ? 'REASON' : ''],
    ...pods.map((pod) => [
      pod.namespace,
      pod.name,
      `${pod.readyContainers}/${pod.containers}`,
      pod.terminating ? 'Terminating' : pod.phase,
      pod.restarts,
      pod.createdAt ? ageOf(pod.createdAt) : '-',
      pod.source,
      pod.reason ?? '',
    ]),
  ]);
}

/** In the largest unit of which there are at least two. */
function ageOf(time: string): string {
  const seconds = Math.max(0, Date.now() - Date.parse(time)) / 1000;
  const [unit, size] = Object.entries({ d: 86_400, h: 3600, m: 60 }).find(([, each]) => seconds >= 2 * each) ?? [
    's',
    1,
  ];
  return `${Math.floor(seconds / size)}${unit}`;
}

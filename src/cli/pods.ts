import type { Command } from 'commander';
import type { PodView } from '../pod-api/runner.js';
import { type PodSummary, summarize } from '../pod-api/summary.js';
import { connectToAgent, withExamples } from './command.js';
import { formatAge, printData, table, withJson } from './output.js';

export function define(command: Command): void {
  withJson(command)
    .option('-n, --namespace <name>', 'only the pods of this namespace')
    .action(async ({ namespace }: { namespace?: string }) => {
      const views = await (await connectToAgent(command)).json<PodView[]>('/pods');
      const pods = views.map(summarize).filter((pod) => pod.namespace === (namespace ?? pod.namespace));
      pods.sort((a, b) => a.namespace.localeCompare(b.namespace) || a.name.localeCompare(b.name));
      printData(command, pods, (all) => (all.length > 0 ? describe(all) : 'No pods. Run one with "agent play FILE".'));
    });
  withExamples(command, 'agent pods', 'agent pods -n alice --json');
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
      pod.createdAt ? formatAge(pod.createdAt) : '-',
      pod.source,
      pod.reason ?? '',
    ]),
  ]);
}

import type { Command } from 'commander';
import type { PodView } from '../pod-api/runner.js';
import { connectToAgent, withExamples } from './command.js';
import { print } from './output.js';
import { selectPods } from './select-pod.js';

export function define(command: Command): void {
  command
    .argument('<pods...>', 'each NAME, NAMESPACE/NAME, or a workload such as deployment/NAME')
    .option('-n, --namespace <name>', "the pods' namespace; needed only if a name is not unique")
    .action(async (names: string[], options: { namespace?: string }) => {
      const agent = await connectToAgent(command);
      const chosen = selectPods(names, options, await agent.json<PodView[]>('/pods')).map(({ pod }) => pod.metadata);
      // In one call, since restarting one pod of a finished Job removes the others.
      await agent.json('/pods/restart', { method: 'POST', query: { uid: chosen.map(({ uid }) => uid) } });
      for (const { namespace, name } of chosen) print(`${namespace}/${name} is restarting`);
    });
  withExamples(command, 'agent restart job');
}

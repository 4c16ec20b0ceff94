import type { Command } from 'commander';
import { UsageError } from '../errors/errors.js';
import { hasFinished } from '../pod-api/pod.js';
import type { PodView } from '../pod-api/runner.js';
import { AgentNotRunning, ControlClient } from '../server/control/client.js';
import { loadCommandConfig, withExamples, withSettings } from './command.js';
import { RUNTIME_FLAGS, withLocalNode } from './local-node.js';
import { print } from './output.js';
import { selectPods } from './select-pod.js';

interface Options {
  namespace?: string;
  all?: true;
}

export function define(command: Command): void {
  withSettings(command, ...RUNTIME_FLAGS)
    .argument('[pods...]', 'each NAME, NAMESPACE/NAME, or a workload such as job/NAME')
    .option('-n, --namespace <name>', "the pods' namespace; needed only if a name is not unique")
    .option('-a, --all', 'every pod that has not finished')
    .action(async (names: string[], options: Options) => {
      if (names.length > 0 === (options.all === true)) throw new UsageError('name the pods to stop, or give --all');
      const config = await loadCommandConfig(command);
      const stop = (): Promise<void> => stopPods(new ControlClient(config.rootDir), names, options);
      await stop().catch((error: unknown) => {
        if (!(error instanceof AgentNotRunning)) throw error;
        return withLocalNode(config, { verbose: false }, stop);
      });
    });
  withExamples(command, 'agent stop web', 'agent stop --all');
}

async function stopPods(agent: ControlClient, names: string[], { namespace, all }: Options): Promise<void> {
  const views = await agent.json<PodView[]>('/pods');
  const chosen = all
    ? views.filter(({ pod, status }) => !hasFinished(status) && (!namespace || pod.metadata.namespace === namespace))
    : selectPods(names, { namespace }, views);
  if (chosen.length === 0) print('No pod is running.');
  await Promise.all(
    chosen.map(async ({ pod: { metadata } }) => {
      await agent.json('/pods/stop', { method: 'POST', query: { uid: metadata.uid } });
      print(`${metadata.namespace}/${metadata.name} stopped`);
    }),
  );
}

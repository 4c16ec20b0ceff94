import type { Command } from 'commander';
import type { Reloaded } from '../agent/reloader.js';
import { printable } from '../log/printable.js';
import { connectToAgent, withExamples } from './command.js';
import { printData, withJson } from './output.js';

export function define(command: Command): void {
  withExamples(withJson(command), 'cp new.kubeconfig node.kubeconfig && agent reload').action(async () => {
    const agent = await connectToAgent(command);
    printData(command, await agent.json<Reloaded>('/reload', { method: 'POST' }), describe);
  });
}

function describe({ applied, needRestart }: Reloaded): string {
  const later = needRestart.map((name) => `${name} takes effect at the next start`);
  return [...applied, ...later].map(printable).join('\n') || 'nothing has changed';
}

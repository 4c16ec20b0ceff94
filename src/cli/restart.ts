import type { Command } from 'commander';
import { printable } from '../log/printable.js';
import type { PodView } from '../pod-api/runner.js';
import { connectToAgent, withExamples } from './command.js';
import { podNameIn, selectPod, withPod } from './select-pod.js';

export function define(command: Command): void {
  withPod(command).action(async (name: string, { namespace }: { namespace?: string }) => {
    const agent = await connectToAgent(command);
    const { metadata } = selectPod(podNameIn(name, namespace), await agent.json<PodView[]>('/pods')).pod;
    await agent.json('/pods/restart', { method: 'POST', query: { uid: metadata.uid } });
    process.stdout.write(`${printable(`${metadata.namespace}/${metadata.name}`)} is restarting\n`);
  });
  withExamples(command, 'agent restart job');
}

import type { Command } from 'commander';
import type { AgentStatus } from '../agent/introspection.js';
import { printable } from '../log/printable.js';
import type { SealSummary } from '../seal/seal.js';
import { connectToAgent, withExamples } from './command.js';
import { describeManifestFaults } from './manifest-faults.js';
import { printData, table, withJson } from './output.js';

export function define(command: Command): void {
  withExamples(withJson(command), 'agent status', 'agent status --json').action(async () => {
    const agent = await connectToAgent(command);
    printData(command, await agent.json<AgentStatus>('/status'), describe);
  });
}

function describe(status: AgentStatus): string {
  const { node, ready, notReady, version, pid, startedAt, featureFlags, modules } = status;
  const rows = modules.map((module) => [
    module.name,
    module.state,
    module.startCount,
    module.inputs.join(',') || '-',
    module.error ?? '',
  ]);
  return [
    printable(ready ? `Node ${node} is ready.` : `Node ${node} is not ready: ${notReady}`),
    `Skiff ${version}, process ${pid}, started at ${startedAt}.`,
    ...(featureFlags.length > 0 ? [`Feature flags: ${featureFlags.join(', ')}`] : []),
    ...describeManifestFaults(status),
    ...(status.seal ? describeSeal(status.seal) : []),
    '',
    table([['MODULE', 'STATE', 'STARTS', 'INPUTS', 'ERROR'], ...rows]),
  ].join('\n');
}

function describeSeal({ waitingPods, approvals, damagedApprovals, pendingReceipts }: SealSummary): string[] {
  return [
    `The node is sealed. Approvals: ${approvals}. Pods that wait for one: ${waitingPods}${waitingPods > 0 ? '; see "agent approvals"' : ''}.`,
    ...(pendingReceipts > 0 ? [`Receipts that are not written yet: ${pendingReceipts}.`] : []),
    ...damagedApprovals.map((fault) => printable(`A damaged approval: ${fault}`)),
  ];
}

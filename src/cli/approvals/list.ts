import type { Command } from 'commander';
import { hasExpired } from '../../seal/approval/approval.js';
import { readApprovals } from '../../seal/approval/folder.js';
import { withExamples } from '../command.js';
import { formatAge, print, printJson, table, warn, withJson } from '../output.js';
import { formatGrants } from './describe.js';
import { countUses, findSealedNode } from './node.js';

export function define(command: Command): void {
  withExamples(withJson(command), 'agent approvals', 'agent approvals --json').action((options: { json?: true }) =>
    list(command, options),
  );
}

async function list(command: Command, { json }: { json?: true }): Promise<void> {
  const node = await findSealedNode(command);
  const { approvals, faults: damaged } = await readApprovals(node.paths.approvals);
  const waiting = node.waiting.list().map(({ pod, since, request, approval, shortfalls = [] }) => ({
    ...pod,
    since,
    fingerprint: request.fingerprint,
    images: [...new Set(Object.values(request.images).map(({ name }) => name))],
    parties: request.task.parties,
    nearestApproval: approval,
    shortfalls,
  }));
  const approved = approvals.map((approval) => ({
    ...approval,
    app: undefined,
    expired: hasExpired(approval, Date.now()),
    ...countUses(node.paths, approval.name),
  }));
  if (json) return printJson({ waiting, approved, damaged });

  const waitingRows = waiting.map(({ namespace, name, since, images, nearestApproval, shortfalls }) => [
    `${namespace}/${name}`,
    formatAge(since),
    images.join(','),
    [
      nearestApproval ? `${nearestApproval} falls short` : 'a new app',
      ...shortfalls.map(({ flag, cause }) => flag ?? cause),
    ].join('; '),
  ]);
  const approvedRows = approved.map((each) => [
    each.name,
    each.images ?? each.imageNames?.join(',') ?? '',
    each.uses,
    each.lastUsedAt ? formatAge(each.lastUsedAt) : '-',
    each.expired ? 'expired' : (each.expiresAt?.replace(/\.\d+Z$/, 'Z') ?? '-'),
    [each.once && '--once', each.inputSchema !== undefined && '--input-schema', formatGrants(each)]
      .filter(Boolean)
      .join(' '),
  ]);
  print(
    waiting.length > 0 ? table([['WAITING', 'FOR', 'IMAGE', 'WHY'], ...waitingRows]) : 'No pod waits for approval.',
  );
  print(
    `\n${approved.length > 0 ? table([['APPROVAL', 'IMAGE', 'USES', 'LAST', 'EXPIRES', 'GRANTS'], ...approvedRows]) : 'Nothing is approved.'}`,
  );
  for (const fault of damaged) warn(`${fault}; this file approves nothing until it is mended`);
}

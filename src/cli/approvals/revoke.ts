import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Command } from 'commander';
import { UserError } from '../../errors/errors.js';
import { findClosestMatch } from '../../errors/spelling.js';
import { createLayout } from '../../host/layout.js';
import { hasExpired } from '../../seal/approval/approval.js';
import { getApprovalFile, listApprovalNames, readApprovals } from '../../seal/approval/folder.js';
import { syncFolder } from '../../seal/receipts/layout.js';
import { withExamples } from '../command.js';
import { print, warn } from '../output.js';
import { findSealedNode } from './node.js';

export function define(command: Command): void {
  command
    .argument('<name>', 'as "agent approvals" lists it')
    .option('--stop', 'also stop the pods that run under it; otherwise they run on, and do not restart')
    .action((name: string, options: { stop?: true }) => revoke(command, name, options));
  withExamples(command, 'agent revoke psi', 'agent revoke psi --stop');
}

async function revoke(command: Command, name: string, { stop }: { stop?: true }): Promise<void> {
  const { config, paths, admitted } = await findSealedNode(command);
  const names = listApprovalNames(paths.approvals);
  if (!names.includes(name)) {
    const meant = findClosestMatch(name, names);
    throw new UserError(
      `${paths.approvals} has no approval ${name}; ${meant ? `did you mean ${meant}?` : '"agent approvals" lists them'}`,
    );
  }
  const { pods: podFolders } = createLayout(config.rootDir);
  const present = admitted.listKeys().filter(({ uid }) => stop && existsSync(join(podFolders, uid)));
  // The agent looks for these when it sees the approval go.
  for (const { uid } of present.filter((key) => admitted.read(key)?.approval === name))
    writeFileSync(join(paths.stops, uid), '');
  const twins = await listOtherApprovals(paths.approvals, name);
  rmSync(getApprovalFile(paths.approvals, name));
  syncFolder(paths.approvals);
  rmSync(join(paths.uses, name), { force: true });
  print(
    `${name} is revoked. ${stop ? 'The agent stops its pods now, or as soon as it runs again.' : 'Pods that run under it go on until they end.'}`,
  );
  if (twins.length > 0) warn(`its app is still approved by ${twins.join(', ')}`);
}

/** The other approvals under which later tasks of its app would run. */
async function listOtherApprovals(folder: string, name: string): Promise<string[]> {
  const { approvals } = await readApprovals(folder);
  const { fingerprint } = approvals.find((each) => each.name === name) ?? {};
  return approvals
    .filter((each) => each.name !== name && fingerprint !== undefined && each.fingerprint === fingerprint)
    .flatMap((each) => (each.once || hasExpired(each, Date.now()) ? [] : each.name));
}

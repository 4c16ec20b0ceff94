// Reads the folder of approvals.
import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { errorMessage, UserError } from '../../errors/errors.js';
import { rethrowIfExhausted } from '../../errors/exhaustion.js';
import { listIfPresent } from '../../host/files.js';
import { APPROVAL_NAME, type Approval, MAX_APPROVAL_BYTES, parseApproval } from './approval.js';

/** A file that is damaged approves nothing, and `fault` says where and why. */
export type ApprovalEntry = { approval: Approval; fault?: undefined } | { approval?: undefined; fault: string };

export function getApprovalFile(folder: string, name: string): string {
  return join(folder, `${name}.json`);
}

/** Leaves out editors' and git's own files. */
export function listApprovalNames(folder: string): string[] {
  return listIfPresent(folder).flatMap((file) =>
    file.endsWith('.json') && !file.startsWith('.') ? file.slice(0, -5) : [],
  );
}

export async function readApproval(folder: string, name: string): Promise<ApprovalEntry> {
  const file = getApprovalFile(folder, name);
  try {
    if (!APPROVAL_NAME.test(name))
      throw new Error('rename it with only letters, digits, dots, hyphens and underscores');
    const stats = statSync(file);
    if (!stats.isFile() || stats.size > MAX_APPROVAL_BYTES) throw new Error('it must be a plain file of at most 4 MiB');
    return { approval: await parseApproval(name, file, readFileSync(file)) };
  } catch (error) {
    rethrowIfExhausted(error);
    return { fault: error instanceof UserError ? error.message : `${file}: ${errorMessage(error)}` };
  }
}

export async function readApprovals(folder: string): Promise<{ approvals: Approval[]; faults: string[] }> {
  const entries: ApprovalEntry[] = [];
  for (const name of listApprovalNames(folder).sort()) entries.push(await readApproval(folder, name));
  return {
    approvals: entries.flatMap(({ approval }) => approval ?? []),
    faults: entries.flatMap(({ fault }) => fault ?? []),
  };
}

import { spawnSync } from 'node:child_process';
import { userInfo } from 'node:os';
import { rethrowIfExhausted } from '../errors/exhaustion.js';
import { readIfPresent } from './files.js';
import { nativeProgram } from './package.js';

/** How a user's containers see IDs: the user is root, and the subordinate ranges, if any, follow from 1. */
export interface IdMapping {
  /** `<first>:<count>`, or empty. */
  uids: string;
  gids: string;
  /** IDs below this exist in a container. */
  size: number;
}

const ROOT_ALONE: IdMapping = { uids: '', gids: '', size: 1 };
let found: { mapping?: IdMapping } | undefined;

export function isRoot(): boolean {
  return process.geteuid?.() === 0;
}

/** The widest mapping that really works for this user; undefined for root, and where user namespaces are forbidden. */
export function idMapping(): IdMapping | undefined {
  found ??= { mapping: isRoot() ? undefined : [...readSubordinateMappings(), ROOT_ALONE].find(isUsable) };
  return found.mapping;
}

/** Makes a command run as root of {@link idMapping}, where it may read, write and give away containers' files. */
export function asNamespaceRoot(command: string[]): string[] {
  const mapping = idMapping();
  return mapping ? [nativeProgram('keeper'), 'as-root', mapping.uids, mapping.gids, ...command] : command;
}

/** The first range that a file in the form of /etc/subuid gives to an owner, who may be named in several ways. */
export function findSubordinateRange(text: string, owners: string[]): { first: number; count: number } | undefined {
  for (const line of text.split('\n')) {
    const [, owner = '', first, count] = /^([^:]+):(\d+):([1-9]\d*)$/.exec(line.trim()) ?? [];
    if (owners.includes(owner)) return { first: Number(first), count: Number(count) };
  }
  return undefined;
}

function readSubordinateMappings(): IdMapping[] {
  const owners = [String(process.geteuid?.())];
  try {
    owners.push(userInfo().username);
    const [uids, gids] = ['/etc/subuid', '/etc/subgid'].map((file) =>
      findSubordinateRange(readIfPresent(file) ?? '', owners),
    );
    if (!uids || !gids) return [];
    const count = Math.min(uids.count, gids.count);
    return [{ uids: `${uids.first}:${count}`, gids: `${gids.first}:${count}`, size: count + 1 }];
  } catch (error) {
    rethrowIfExhausted(error);
    // A user with no name, or who may not read those files, is one that newuidmap would refuse too.
    return [];
  }
}

function isUsable({ uids, gids }: IdMapping): boolean {
  // Some systems allow the namespace and then withhold its capabilities, so use one.
  const keeper = nativeProgram('keeper');
  const { status, error } = spawnSync(keeper, ['as-root', uids, gids, keeper, 'try-mounting'], { stdio: 'ignore' });
  rethrowIfExhausted(error);
  return status === 0;
}

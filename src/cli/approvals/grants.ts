// The flags of `agent approve` that say what an app may do.
import { isAbsolute } from 'node:path';
import type { Command } from 'commander';
import { errorMessage, UserError } from '../../errors/errors.js';
import { findClosestMatch } from '../../errors/spelling.js';
import { pathWithin } from '../../host/beneath.js';
import { type Grants, PEER, RIGHTS, type Right } from '../../seal/approval/approval.js';
import { normalizeDataPath, statDataPath } from '../../seal/data/paths.js';
import { formatHostPort } from '../../seal/network/hosts.js';
import { parseReach } from '../../seal/network/rules.js';
import { collectLists, collectValues } from '../command.js';
import { warn } from '../output.js';

export type GrantFlags = Partial<Record<'read' | 'create' | 'write' | 'peer' | 'reach' | 'allow', string[]>>;

export function withGrantFlags(command: Command): Command {
  return command
    .option('--read <path>', 'a file or folder in the data folder that it may read', collectValues)
    .option('--create <folder>', 'where it may make new files, which appear when it succeeds', collectValues)
    .option('--write <path>', 'what it may change in place, at once', collectValues)
    .option('--peer <domain>', "a domain that its tasks may work with, or '*' for any", collectLists)
    .option('--reach <host:port>', 'a service that it may connect to', collectLists)
    .option('--allow <right>', RIGHTS.join(', '), collectLists);
}

/** Fails with a `UserError` that names the first flag that is wrong. */
export function readGrants(flags: GrantFlags, dataDir: string): Grants {
  const readPaths = (kind: 'read' | 'create' | 'write'): string[] =>
    (flags[kind] ?? []).map((path) => readPath(kind, path, dataDir));
  return {
    allow: (flags.allow ?? []).map(readRight),
    peers: (flags.peer ?? []).map((peer) => {
      if (PEER.test(peer)) return peer;
      throw new UserError(`--peer "${peer}" is not a domain's ID; those have only small letters, digits and hyphens`);
    }),
    reach: (flags.reach ?? []).map((target) => formatHostPort(parseReach(target))),
    read: readPaths('read'),
    create: readPaths('create'),
    write: readPaths('write'),
  };
}

export function addGrants(...all: Grants[]): Grants {
  const unite = <Key extends keyof Grants>(key: Key): Grants[Key] =>
    [...new Set(all.flatMap((each) => each[key]))] as Grants[Key];
  return {
    read: unite('read'),
    create: unite('create'),
    write: unite('write'),
    peers: unite('peers'),
    reach: unite('reach'),
    allow: unite('allow'),
  };
}

function readRight(word: string): Right {
  const right = RIGHTS.find((each) => each === word);
  if (right) return right;
  const meant = findClosestMatch(word, RIGHTS);
  throw new UserError(
    `--allow "${word}" is not a right; ${meant ? `did you mean ${meant}?` : `they are ${RIGHTS.join(', ')}`}`,
  );
}

function readPath(kind: 'read' | 'create' | 'write', written: string, dataDir: string): string {
  try {
    // A shell completes absolute paths.
    const within = isAbsolute(written) ? pathWithin(dataDir, written) : undefined;
    const path = normalizeDataPath(within === undefined ? written : within || '.');
    const stats = statDataPath(dataDir, path);
    if (kind === 'create' && stats && !stats.isDirectory())
      throw new UserError(`${path} is a file, and a folder is needed`);
    if (kind !== 'create' && !stats)
      warn(
        `--${kind} ${path}: ${dataDir} has no such file or folder yet; a task sees it only if it is there when the task starts`,
      );
    return path;
  } catch (cause) {
    throw new UserError(`--${kind}: ${errorMessage(cause)} (the data folder is ${dataDir})`, { cause });
  }
}

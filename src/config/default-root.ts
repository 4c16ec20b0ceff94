import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { isAbsolute, join } from 'node:path';
import { UsageError } from '../errors/errors.js';
import { createLayout } from '../host/layout.js';
import { isRoot } from '../host/user-namespace.js';

const KUSCIA_HOME = '/home/kuscia';

/** The root folder of a node whose settings name none. */
export function getDefaultRoot({ XDG_STATE_HOME }: NodeJS.ProcessEnv): string {
  if (isRoot()) return '/var/lib/skiff';
  if (XDG_STATE_HOME && isAbsolute(XDG_STATE_HOME)) return join(XDG_STATE_HOME, 'skiff');
  try {
    return join(homedir(), '.local/state/skiff');
  } catch {
    throw new UsageError('this user has no home folder; name a root folder with --root-dir');
  }
}

export function getDefaultDomainRoot(env: NodeJS.ProcessEnv): string {
  return existsSync(KUSCIA_HOME) ? KUSCIA_HOME : getDefaultRoot(env);
}

/** For a command that is told nothing: the default that a node has really used, the ordinary one first. */
export function findUsedRoot(ordinary: string, domain = KUSCIA_HOME): string {
  return [ordinary, domain].find((root) => existsSync(createLayout(root).state)) ?? ordinary;
}

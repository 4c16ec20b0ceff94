import { UserError } from '../../errors/errors.js';

/** The kinds of thing that the node's owner may allow the platform to do. */
export const PERMISSIONS = [
  'environments',
  'helm',
  'resources',
  'describe',
  'logs',
  'agent-log',
  'audit',
  'restart',
  'exec',
  'secrets',
] as const;

export type Permission = (typeof PERMISSIONS)[number];

export const DEFAULT_PERMISSIONS: Permission[] = PERMISSIONS.filter((name) => name !== 'exec' && name !== 'secrets');

export function requirePermission(allowed: readonly Permission[], permission: Permission): void {
  if (allowed.includes(permission)) return;
  throw new UserError(`this node's owner has not allowed "${permission}"; they can add it to --allow-commands`);
}

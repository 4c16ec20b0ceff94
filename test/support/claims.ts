import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { hasCode } from '../../src/errors/errors.js';

/**
 * Whether this is the first claim to `name` in the sandbox. A claim is never given back, since pods, bridges and
 * host-port rules outlive the test file that made them. With no sandbox there are none of those, and every claim holds.
 */
export function claim(name: string): boolean {
  const sandbox = process.env.SKIFF_TEST_SANDBOX;
  try {
    if (sandbox) mkdirSync(join(sandbox, `claim-${name}`));
    return true;
  } catch (error) {
    if (hasCode(error, 'EEXIST')) return false;
    throw error;
  }
}

import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { errorMessage } from '../../errors/errors.js';
import { listIfPresent } from '../../host/files.js';

/** Where containerd's CNI library keeps what the plugins answered, as NETWORK-SANDBOX-INTERFACE. */
const RESULTS = '/var/lib/cni/results';
const UNREADABLE_RESULT = /failed to get network "([^"]+)" cached result/;

/**
 * A kill or a power cut can tear a cached result, and libcni before 1.2 then never releases the sandbox's network
 * (https://github.com/containernetworking/cni/issues/1055). This removes the file that `failure` blames, as 1.2 does:
 * plugins must cope without it. Returns whether there was one.
 */
export function discardTornResult(sandboxId: string, failure: unknown): boolean {
  const network = UNREADABLE_RESULT.exec(errorMessage(failure))?.[1];
  if (!network) return false;
  const torn = listIfPresent(RESULTS).filter((name) => name.startsWith(`${network}-${sandboxId}-`));
  for (const name of torn) rmSync(join(RESULTS, name), { force: true });
  return torn.length > 0;
}

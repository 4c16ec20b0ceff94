import { rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { listIfPresent } from '../../host/files.js';

/** Where containerd's CNI library keeps what the plugins answered, as NETWORK-SANDBOX-INTERFACE. */
const RESULTS = '/var/lib/cni/results';
const UNREADABLE_RESULT = /failed to get network "([^"]+)" cached result/;

/**
 * Runs a call that releases a sandbox's network. A kill or a power cut can tear a cached result, and libcni before 1.2
 * then never releases it (https://github.com/containernetworking/cni/issues/1055). So the file that a failure blames
 * is removed, as 1.2 does, and the call is made again: plugins must cope without it.
 */
export async function retryOnCorruptCniCache(
  sandboxId: string,
  log: Logger,
  call: () => Promise<unknown>,
): Promise<void> {
  try {
    await call();
  } catch (error) {
    if (!discardTornResult(sandboxId, error)) throw error;
    log.warn(`removed the CNI result that containerd could not read: ${errorMessage(error)}`);
    await call();
  }
}

function discardTornResult(sandboxId: string, failure: unknown): boolean {
  const network = UNREADABLE_RESULT.exec(errorMessage(failure))?.[1];
  if (!network) return false;
  const torn = listIfPresent(RESULTS).filter((name) => name.startsWith(`${network}-${sandboxId}-`));
  for (const name of torn) rmSync(join(RESULTS, name), { force: true });
  return torn.length > 0;
}

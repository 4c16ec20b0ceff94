// Helm locks a release by storing a revision as pending. If helm is killed, as in a power cut, the lock stays for ever.
import { gunzipSync, gzipSync } from 'node:zlib';
import { UserError } from '../../errors/errors.js';
import { hasStatus } from '../../kube/errors.js';
import type { Secret } from '../../kube/types.js';
import type { Deployer } from '../deployer.js';
import { parseExact, stringifyExact } from '../exact-json.js';
import { toCollection } from '../kinds.js';
import { toLabelValue } from '../labels.js';
import { TIMEOUT_MS } from './helm.js';
import type { ReleaseName } from './request.js';

/** Helm refused a release that is locked, so nothing in the cluster was touched. */
export class ReleasePending extends UserError {
  override readonly name = 'ReleasePending';

  constructor({ releaseName }: ReleaseName) {
    const minutes = TIMEOUT_MS / 60_000;
    super(`another helm is at work on ${releaseName}, or was killed; try again, at most ${minutes} minutes from now`);
  }
}

interface StoredRelease {
  info: { status: string; last_deployed: string; description?: string };
}

/**
 * Marks as failed, as helm does on SIGTERM, the revisions that have been pending for longer than helm may run. No helm
 * command does that, so this edits the Secrets of Helm's default storage driver.
 */
export async function failAbandonedRevisions(deployer: Deployer, name: ReleaseName): Promise<void> {
  const secrets = toCollection('Secret', name.namespace);
  const pending = 'status in (pending-install,pending-upgrade,pending-rollback)';
  const selector = `owner=helm,name=${toLabelValue(name.releaseName)},${pending}`;
  const revisions = await deployer.list<Secret>(secrets, selector).catch((error) => {
    // With another driver, the credential needs no right to Secrets.
    if (hasStatus(error, 403)) return [];
    throw error;
  });
  for (const { metadata, data } of revisions) {
    // Helm's own base64 lies inside the Secret's.
    const packed = Buffer.from(atob(data?.release ?? ''), 'base64');
    const release = parseExact(gunzipSync(packed).toString()) as StoredRelease;
    if (Date.now() - Date.parse(release.info.last_deployed) < TIMEOUT_MS) continue;
    release.info = { ...release.info, status: 'failed', description: 'Helm did not finish' };
    const patch = {
      metadata: { resourceVersion: metadata.resourceVersion, labels: { status: 'failed' } },
      data: { release: btoa(gzipSync(stringifyExact(release)).toString('base64')) },
    };
    const path = await deployer.resolvePath(secrets, metadata.name);
    await deployer.client.patch(path, 'merge', patch, { signal: deployer.signal });
  }
}

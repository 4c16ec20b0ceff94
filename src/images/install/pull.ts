import { rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage, UserError } from '../../errors/errors.js';
import { waitForLock } from '../../host/locks.js';
import { grantAccess, hasAccess, mayReuseLayers } from '../access.js';
import type { Catalog } from '../catalog/catalog.js';
import { putImage } from '../catalog/records.js';
import { Staging } from '../catalog/staging.js';
import type { PullOptions } from '../contract.js';
import { checkDigest, computeDigest } from '../oci/digest.js';
import { resolveImage } from '../oci/resolve.js';
import type { Reference } from '../reference.js';
import { findNodeLogin } from '../registry/node-login.js';
import { Repository } from '../registry/repository.js';
import { listEndpoints, type NetworkSettings } from '../registry/settings.js';
import { commit, type InstallOptions, stageLayers } from './install.js';
import { type PlannedImage, planImage } from './plan.js';

export interface Pull extends Pick<PullOptions, 'login' | 'credentialIds' | 'kept'> {
  catalog: Catalog;
  reference: Reference;
  network: NetworkSettings;
  maxLayerBytes?: number;
  signal: AbortSignal;
  onProgress: PullOptions['onProgress'];
  log: Logger;
}

/** Brings an image from the first of its mirrors and its registry that delivers it. Returns its ID. */
export async function pullImage(pull: Pull): Promise<string> {
  const { reference, network, signal, log } = pull;
  const faults: Error[] = [];
  for (const endpoint of listEndpoints(reference, network)) {
    const login = (endpoint.mirrorOf ? undefined : pull.login) ?? (await findNodeLogin(endpoint, network, log));
    const repository = new Repository({ ...endpoint, login }, network, signal);
    try {
      return await pullFrom(repository, pull);
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof UserError)) throw error;
      if (endpoint.mirrorOf) log.warn(`the mirror ${endpoint.registry} failed for ${reference.full}: ${error.message}`);
      faults.unshift(error);
    } finally {
      repository.close();
    }
  }
  throw new UserError(faults.map(errorMessage).join('. From a mirror: '), { cause: faults[0] });
}

async function pullFrom(repository: Repository, pull: Pull): Promise<string> {
  const { catalog, network, maxLayerBytes, signal, onProgress, credentialIds, kept } = pull;
  const { name, full, digest: wanted, tag = '' } = pull.reference;
  const access = grantAccess(name, credentialIds);
  if (catalog.find(full)) {
    const current = await repository.fetchDigest(wanted ?? tag);
    const known = catalog.find(full)?.record;
    if (known?.digests.includes(`${name}@${current}`)) {
      if (kept || !hasAccess(known.access, full, credentialIds ?? [])) {
        await catalog.update((records) => putImage(records, { ...catalog.require(known.id).record, access, kept }));
      }
      return known.id;
    }
  }

  const top = await repository.manifest(wanted ?? tag);
  const digest = computeDigest(top, wanted);
  checkDigest('the manifest', digest, wanted ?? digest);
  const names = { tags: wanted ? [] : [full], digests: [`${name}@${digest}`] };
  const image = planImage({ ...(await resolveImage(top, repository)), ...names }, false);
  image.record = { ...image.record, access, kept };

  const options: InstallOptions = {
    repository: { endpoint: repository.endpoint, network },
    // Anyone can write a private layer's digest into a manifest, so the registry must deliver that layer to prove it.
    reuseFrom: (stored) => mayReuseLayers(stored.access, name, credentialIds ?? []),
    maxLayerBytes,
    signal,
    onProgress,
  };
  await withLayerLock(image, pull, () =>
    Staging.during(catalog, async (staging) =>
      commit(catalog, [image], await stageLayers(catalog, staging, [image], options)),
    ),
  );
  return image.record.id;
}

/**
 * Lets one pull at a time, in any process, fetch a missing layer. Layers are named by their whole stack, so two images
 * that lack a common layer lack the same lowest one. This only saves work: pulls that overlap are still right.
 */
async function withLayerLock(image: PlannedImage, { catalog, signal }: Pull, work: () => Promise<void>): Promise<void> {
  const findLowestMissing = (): string | undefined => {
    const present = catalog.read().records.layers;
    return image.layers.find(({ name }) => !(name in present))?.name;
  };
  for (let name = findLowestMissing(); name; name = findLowestMissing()) {
    const path = join(catalog.folders.locks, name);
    const lock = await waitForLock(path, { signal });
    try {
      if (name === findLowestMissing()) return await work();
    } finally {
      rmSync(path, { force: true });
      lock.release();
    }
  }
  return work();
}

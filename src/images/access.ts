// Who may use an image that is on the node, by the rules of kubelet's KubeletEnsureSecretPulledImages.
import { parseImageId, tryParseReference } from './reference.js';

/**
 * For each repository that an image was pulled from, the credential IDs that those pulls were made with.
 * An image that has no such record was put on the node by its owner, and any pod may use it.
 */
export type ImageAccess = Record<string, string[]>;

/** Stands for a pull that needed no pod's secret. */
export const EVERYONE = '*';
/** A login that is forgotten costs its pod one request to the registry. */
const MAX_CREDENTIAL_IDS = 200;

/** What a pull from a repository (`registry/name`) has proved. */
export function grantAccess(repository: string, credentialIds: string[] = [EVERYONE]): ImageAccess {
  return { [repository]: credentialIds };
}

export function mergeAccess(known: ImageAccess, added: ImageAccess): ImageAccess {
  const merged = Object.entries(added).map(([repository, ids]) => {
    const all = [...new Set([...(known[repository] ?? []), ...ids])];
    return [repository, all.includes(EVERYONE) ? [EVERYONE] : all.slice(-MAX_CREDENTIAL_IDS)];
  });
  return { ...known, ...Object.fromEntries(merged) };
}

/** Whether a pod that names the image by `reference`, and holds these credentials, may use it without a pull. */
export function hasAccess(access: ImageAccess | undefined, reference: string, credentialIds: string[]): boolean {
  if (!access) return true;
  const repository = tryParseReference(reference)?.name ?? '';
  const granted = parseImageId(reference) ? Object.values(access).flat() : (access[repository] ?? []);
  return isGranted(granted, credentialIds);
}

/** Whether a pull from `repository`, with these credentials, may build on the image's layers without fetching them. */
export function mayReuseLayers(access: ImageAccess | undefined, repository: string, credentialIds: string[]): boolean {
  if (!access || Object.hasOwn(access, repository)) return true;
  return isGranted(Object.values(access).flat(), credentialIds);
}

function isGranted(granted: string[], credentialIds: string[]): boolean {
  return granted.some((id) => id === EVERYONE || credentialIds.includes(id));
}

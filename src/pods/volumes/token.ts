import type { PodObjects } from '../../pod-api/source.js';

const DEFAULT_LIFE_SECONDS = 3600;
const LONGEST_USE_MS = 24 * 3600_000;
/** A token is renewed after this share of its life. */
const RENEWAL_SHARE = 0.8;
const SHORTEST_USE_MS = 10_000;

export interface HeldToken {
  token: string;
  renewAt: number;
}

/** Makes a function that gives a service account token, and asks for a new one only when that is due. */
export function tokenKeeper(
  { audience, expirationSeconds = DEFAULT_LIFE_SECONDS }: { audience?: string; expirationSeconds?: number },
  objects: Pick<PodObjects, 'token'>,
): () => Promise<HeldToken> {
  let held: HeldToken | undefined;
  return async () => {
    if (held && Date.now() < held.renewAt) return held;
    const { token, expiresAt } = await objects.token({ audience, expirationSeconds });
    // `expiresAt` is by the API server's clock, which may be far from this machine's.
    const life = Math.min(expiresAt - Date.now(), expirationSeconds * 1000);
    held = { token, renewAt: Date.now() + Math.min(Math.max(life * RENEWAL_SHARE, SHORTEST_USE_MS), LONGEST_USE_MS) };
    return held;
  };
}

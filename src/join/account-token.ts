import type { KubeClient } from '../kube/client.js';
import { apiPath } from '../kube/paths.js';

/** What a service account's token says of itself. Times are milliseconds since the epoch. */
export interface Claims {
  namespace: string;
  account: string;
  issuedAt: number;
  expiresAt: number;
}

/** The API server issues none for less. */
export const SHORTEST_TOKEN_MS = 600_000;
const LONGEST_TOKEN_MS = 2 ** 32 * 1000;

export async function requestToken(
  client: KubeClient,
  namespace: string,
  account: string,
  lifetimeMs: number,
  signal: AbortSignal,
): Promise<string> {
  const expirationSeconds = Math.ceil(Math.min(Math.max(lifetimeMs, SHORTEST_TOKEN_MS), LONGEST_TOKEN_MS) / 1000);
  const path = apiPath('v1', 'serviceaccounts', namespace, account, 'token');
  return (await client.create<{ status: { token: string } }>(path, { spec: { expirationSeconds } }, { signal })).status
    .token;
}

/** Reads a token without checking it. Undefined if it is not a service account's, or never expires. */
export function parseClaims(token: string): Claims | undefined {
  try {
    const { sub, iat, exp } = JSON.parse(Buffer.from(token.split('.')[1] ?? '', 'base64url').toString());
    const [, namespace, account] = /^system:serviceaccount:([^:]+):(.+)$/.exec(sub) ?? [];
    return namespace && account && exp
      ? { namespace, account, issuedAt: iat * 1000, expiresAt: exp * 1000 }
      : undefined;
  } catch {
    return undefined;
  }
}

/** Whether a token lasts until `time`, or as long as any can. An API server may shorten the life that was asked for. */
export function lastsUntil({ issuedAt, expiresAt }: Claims, time: number): boolean {
  return expiresAt + 1000 >= Math.min(time, issuedAt + LONGEST_TOKEN_MS);
}

/** A third of the way through its life, which leaves time for a long outage. */
export function getRenewalTime({ issuedAt, expiresAt }: Claims): number {
  return issuedAt + (expiresAt - issuedAt) / 3;
}

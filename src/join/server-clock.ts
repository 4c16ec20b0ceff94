import type { KubeClient } from '../kube/client.js';

/**
 * Gives a function like `Date.now` for the API server's clock, which dates objects and tokens and may be far from this
 * machine's. It runs about a second behind, since the Date header has whole seconds.
 */
export async function readServerClock(client: KubeClient, signal: AbortSignal | undefined): Promise<() => number> {
  const { headers } = (await client.stream('/version', { signal })).resume();
  const offsetMs = (Date.parse(headers.date ?? '') || Date.now()) - performance.now();
  return () => offsetMs + performance.now();
}

import type { RunFacts } from './statement.js';

export type Traffic = Pick<RunFacts, 'peers' | 'refused' | 'refusedOmitted'>;

/** What was counted after `earlier`. No figure is below zero, though a relay that was killed may have lost counts. */
export function subtractTraffic(now: Traffic, earlier: Traffic = { peers: [], refused: [] }): Traffic {
  const minus = (total = 0, before = 0): number => Math.max(0, total - before);
  const peers = now.peers.flatMap((peer) => {
    const before = earlier.peers.find(({ destination }) => destination === peer.destination);
    const added = {
      connections: minus(peer.connections, before?.connections),
      bytesSent: minus(peer.bytesSent, before?.bytesSent),
      bytesReceived: minus(peer.bytesReceived, before?.bytesReceived),
    };
    return before && Object.values(added).every((amount) => amount === 0) ? [] : { ...peer, ...added };
  });
  const before = sumRefusals(earlier);
  const refused = [...sumRefusals(now)]
    .map(([key, refusal]) => ({ ...refusal, count: minus(refusal.count, before.get(key)?.count) }))
    .filter(({ count }) => count > 0);
  return { peers, refused, refusedOmitted: minus(now.refusedOmitted, earlier.refusedOmitted) };
}

/** The relay lists a target once for each cause, which a receipt does not give. */
function sumRefusals({ refused }: Traffic): Map<string, Traffic['refused'][number]> {
  const sums = new Map<string, Traffic['refused'][number]>();
  for (const { kind, target, count } of refused) {
    const key = `${kind} ${target}`;
    sums.set(key, { kind, target, count: count + (sums.get(key)?.count ?? 0) });
  }
  return sums;
}

import { RuntimeError } from '../../contract.js';
import type { Received, RpcName, Sent } from '../wire.js';

/** Answers calls. `signal` aborts when the caller gives up; what changes something runs to its end all the same. */
export type Handlers<Names extends RpcName = RpcName> = {
  [Name in Names]: (request: Received<`${Name}Request`>, signal: AbortSignal) => Promise<Sent<`${Name}Response`>>;
};

interface Labelled {
  id: string;
  labels: Record<string, string>;
}

/** Finds an item by its ID or, as crictl's users expect, by a start of it that no other shares. */
export function findById<Item extends { id: string }>(items: Item[], id: string): Item | undefined {
  const matches = id ? items.filter((item) => item.id.startsWith(id)) : [];
  const exact = matches.find((item) => item.id === id);
  if (!exact && matches.length > 1)
    throw new RuntimeError('Invalid', `${matches.length} IDs start with "${id}"; give more of it`);
  return exact ?? matches[0];
}

export function requireById<Item extends { id: string }>(items: Item[], id: string, kind: string): Item {
  const item = findById(items, id);
  if (!item) throw new RuntimeError('NotFound', `${kind} "${id}" not found`);
  return item;
}

/** The test that all of CRI's filters share. An absent filter, or an empty field, lets everything pass. */
export function matchesFilter({ id, labels }: Labelled, filter: Received<'PodSandboxStatsFilter'> | null): boolean {
  if (!filter) return true;
  return (
    id.startsWith(filter.id) && Object.entries(filter.labelSelector).every(([key, value]) => labels[key] === value)
  );
}

import type { AgentStatus } from '../agent/introspection.js';
import { printable } from '../log/printable.js';

const MAX_SHOWN = 10;

/** A line for each manifest that the agent has refused. An agent of an older release reports none. */
export function describeManifestFaults({ manifestFaults = [] }: Partial<AgentStatus>): string[] {
  const lines = manifestFaults.slice(0, MAX_SHOWN).map((fault) => printable(`Not applied: ${fault}`));
  const more = manifestFaults.length - MAX_SHOWN;
  return more > 0 ? [...lines, `"agent status --json" lists ${more} more.`] : lines;
}

import type { Node, Pod } from '../kube/types.js';
import { MetaAgent, type MetaOptions } from '../meta/agent.js';
import { type CustomResource, Outdated, type Reading } from '../meta/cached.js';
import type { RunningContainer } from '../meta/metrics/cgroup.js';
import type { ControlClient } from '../server/control/client.js';

interface Facts {
  pods: Pod[];
  containers: RunningContainer[];
  node: Node;
  config: Record<string, unknown>;
  cnr: CustomResource;
  cnc: CustomResource;
}

export type Fact = keyof Facts;

/** The node has the credentials, and keeps the last answer of the API server. */
export function fetchFact<Name extends Fact>(
  node: ControlClient,
  fact: Name,
  bypassCache?: boolean,
): Promise<Reading<Facts[Name]>> {
  return node.json('/meta', { query: { fact, bypassCache } });
}

/** A meta agent that reads the kernel itself, and asks the node for the rest. */
export function createRemoteMetaAgent(node: ControlClient, options?: MetaOptions): MetaAgent {
  const source =
    <Name extends Fact>(fact: Name) =>
    async (): Promise<Facts[Name]> => {
      const { value, stale } = await fetchFact(node, fact, true);
      if (stale) throw new Outdated(stale, value);
      return value;
    };
  const sources = {
    pods: source('pods'),
    containers: source('containers'),
    node: source('node'),
    config: source('config'),
    cnr: source('cnr'),
    cnc: source('cnc'),
  };
  return new MetaAgent(sources, options);
}

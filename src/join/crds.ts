import { createIfAbsent, type TypedObject } from '../kube/apply.js';
import type { KubeClient } from '../kube/client.js';
import { hasStatus } from '../kube/errors.js';
import { apiPath } from '../kube/paths.js';
import { sleep } from '../time/timers.js';
import { API_VERSION, GROUP, NODE_NAME_ANNOTATION } from './fleet.js';

type Schemas = Record<string, object>;

const text = { type: 'string' };
const count = { type: 'integer' };
const names = { type: 'array', items: text };

const DEFINITIONS = [
  buildDefinition(
    'ClusterRegistrationToken',
    { ttl: text },
    { expires: text, secretName: text },
    { Expires: '.status.expires' },
  ),
  buildDefinition(
    'ClusterRegistration',
    { clientID: text, clientRandom: text, clusterLabels: { type: 'object', additionalProperties: text } },
    { clusterName: text, granted: { type: 'boolean' } },
    { Cluster: '.status.clusterName' },
  ),
  buildDefinition(
    'Cluster',
    { clientID: text },
    {
      agent: object({
        lastSeen: text,
        namespace: text,
        readyNodes: count,
        nonReadyNodes: count,
        readyNodeNames: names,
        nonReadyNodeNames: names,
      }),
    },
    { Node: `.metadata.annotations.${NODE_NAME_ANNOTATION}`, 'Last-Seen': '.status.agent.lastSeen' },
  ),
];

/** Installs the definitions that are missing, and waits until they are served. Those that are there stay as they are. */
export async function installDefinitions(client: KubeClient, signal?: AbortSignal): Promise<void> {
  await Promise.all(
    DEFINITIONS.map(async (crd) => {
      const path = apiPath(API_VERSION, crd.metadata.name.replace(`.${GROUP}`, ''));
      for (let attempt = 0; ; attempt++) {
        try {
          return await client.get(path, { query: { limit: 1 }, signal });
        } catch (error) {
          if (!hasStatus(error, 404, 429) || attempt === 300) throw error;
          if (attempt === 0) await createIfAbsent(client, crd, { signal });
          await sleep(100, signal);
        }
      }
    }),
  );
}

function buildDefinition(kind: string, spec: Schemas, status: Schemas, columns: Record<string, string>): TypedObject {
  const plural = `${kind.toLowerCase()}s`;
  const version = {
    name: API_VERSION.replace(`${GROUP}/`, ''),
    served: true,
    storage: true,
    subresources: { status: {} },
    schema: { openAPIV3Schema: object({ spec: object(spec), status: object(status) }) },
    additionalPrinterColumns: Object.entries(columns).map(([name, jsonPath]) => ({ name, jsonPath, type: 'string' })),
  };
  return {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `${plural}.${GROUP}` },
    spec: { group: GROUP, scope: 'Namespaced', names: { kind, plural }, versions: [version] },
  };
}

function object(properties: Schemas): object {
  return { type: 'object', properties };
}

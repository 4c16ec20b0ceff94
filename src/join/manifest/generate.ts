import { stringify } from 'yaml';
import { UsageError, UserError } from '../../errors/errors.js';
import { KubeClient } from '../../kube/client.js';
import { parseDuration } from '../../time/duration.js';
import { checkJoinAddress, loadAdministratorEndpoint } from '../administrator.js';
import { DEFAULT_SYSTEM_NAMESPACE, getAgentImage } from '../fleet.js';
import { isReservedLabel } from '../node-labels.js';
import { checkTokenName } from '../tokens.js';
import { buildObjects, type Plan } from './objects.js';
import type { ManifestOptions } from './options.js';
import { type ControllerConfig, readControllerConfig, readValues } from './values.js';

/** The file with which a machine joins: one multi-document YAML. It holds the token, so it is a secret. */
export async function generateManifest(options: ManifestOptions): Promise<string> {
  const { token, namespace, systemNamespace = DEFAULT_SYSTEM_NAMESPACE, timeoutMs = 60_000, signal } = options;
  checkTokenName(namespace, token);
  const reserved = Object.keys(options.labels ?? {}).find(isReservedLabel);
  if (reserved)
    throw new UsageError(`a node may not give itself the label ${reserved}; set it with "kubectl label node"`);
  const endpoint = await loadAdministratorEndpoint(options.kubeconfig);
  const apiServerURL = options.host || endpoint.server;
  checkJoinAddress(apiServerURL);
  const client = new KubeClient(endpoint);
  try {
    const lookup = { client, token, namespace, systemNamespace, timeoutMs, signal, warn: options.warn };
    const values = await readValues(lookup);
    const plan: Plan = {
      ...options,
      ...planWorkload(options, await readControllerConfig(lookup)),
      agentNamespace: options.agentNamespace ?? DEFAULT_SYSTEM_NAMESPACE,
      bootstrap: {
        ...values,
        apiServerURL,
        apiServerCA: options.ca || endpoint.ca || values.apiServerCA || '',
      },
    };
    const style = { version: '1.1', lineWidth: 0, aliasDuplicateObjects: false } as const;
    return buildObjects(plan)
      .map((object) => stringify(object, style))
      .join('---\n');
  } finally {
    client.close();
  }
}

/** The ConfigMap `fleet-controller` overrides the caller's options. */
function planWorkload(
  options: ManifestOptions,
  config: ControllerConfig,
): Pick<Plan, 'image' | 'imagePullPolicy' | 'checkInIntervalMs'> {
  const settle = <T>(what: string, settled: T | undefined, asked: T | undefined): T | undefined => {
    if (settled && asked && settled !== asked)
      options.warn?.(`the ConfigMap fleet-controller sets the ${what}, and that wins`);
    return settled || asked;
  };
  const intervalMs = parseDuration(config.agentCheckinInterval || '0');
  if (intervalMs === undefined) {
    throw new UserError(
      "failed to read the controller's configuration: agentCheckinInterval is not a duration such as 15m",
    );
  }
  const image = settle('image', config.agentImage, options.image) ?? getAgentImage();
  return {
    image: addRegistry(image, options.privateRegistry, config.systemDefaultRegistry),
    imagePullPolicy: settle('pull policy', config.agentImagePullPolicy, options.imagePullPolicy),
    checkInIntervalMs: settle('check-in interval', intervalMs, options.checkInIntervalMs) ?? 0,
  };
}

function addRegistry(image: string, privateRegistry: string | undefined, systemRegistry: string | undefined): string {
  if (!privateRegistry) return image;
  const asPrefix = (registry: string): string => `${registry.replace(/^https?:\/\/|\/+$/g, '')}/`;
  const prefix = asPrefix(privateRegistry);
  if (image.startsWith(prefix)) return image;
  const earlier = systemRegistry ? asPrefix(systemRegistry) : '';
  return prefix + (image.startsWith(earlier) ? image.slice(earlier.length) : image);
}

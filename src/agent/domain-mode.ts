// Loaded only in domain mode.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { publishFile } from '../host/files.js';
import { loadIdentity } from '../kuscia/identity.js';
import { createDomainImagePolicy } from '../kuscia/image-policy.js';
import { createDomainProfile } from '../kuscia/node/profile.js';
import { createDomainPlugins } from '../kuscia/plugins/plugins.js';
import { preDetectCgroups } from '../kuscia/pre-detect.js';
import type { DomainSettings } from '../kuscia/settings.js';
import { createTaskConventions } from '../kuscia/tasks.js';
import type { Context } from './context.js';
import type { Mode } from './mode.js';

/** Prepares the machine to be a Kuscia domain's node, and gives what makes it one. */
export async function domainMode(
  { config, logs }: Context,
  domain: DomainSettings,
  signal: AbortSignal,
): Promise<Mode> {
  const { rootDir: root, node } = config;
  const { storageFolder } = domain;
  const runtime = config.runtime.kind;
  const log = logs.for('domain');
  for (const warning of domain.warnings) log.warn(warning);

  const identity = await loadIdentity(domain.identity);
  const plugins = createDomainPlugins(domain.plugins, identity, root, signal);
  mkdirSync(join(storageFolder, 'data'), { recursive: true });
  if (domain.nameFile) publishFile(domain.nameFile, `${node.name}\n`, { durable: true });
  if (runtime === 'process') await preDetectCgroups({ root, log, signal });

  return {
    profile: createDomainProfile(domain, { name: node.name, labels: node.labels, taints: node.taints, runtime }),
    plugins,
    seal: { conventions: createTaskConventions(domain), authority: identity.authority },
    imagePolicy: createDomainImagePolicy({ ...domain.images, defaultEndpoint: config.images.defaultRegistry }),
    setup: {
      sharedMounts: [{ hostPath: storageFolder, containerPath: storageFolder, readOnly: false }],
      // With it, a pod on the node's network could read what the gateway and the other tasks send.
      dropOnNodeNetwork: ['NET_RAW'],
      serviceLinks: false,
      mountsFromWorkingDir: true,
      // Kuscia restarts a task only if its old pod stops at once, and most tasks are a `sh -c` with no signal handler.
      init: true,
    },
    checksFit: false,
    namespaceRightsOnly: domain.isLite,
    eventComponent: 'Agent',
  };
}

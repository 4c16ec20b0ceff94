import { join } from 'node:path';
import type { Plugin } from '../../pod-api/plugin.js';
import type { Identity } from '../identity.js';
import { KeyPool } from '../key-pool.js';
import type { PluginSettings } from '../settings.js';
import { bandwidthFilter } from './bandwidth-filter.js';
import { certIssuance } from './cert-issuance.js';
import { configRender } from './config-render.js';
import { envImport } from './env-import.js';
import { imageSecurity } from './image-security.js';

/** In Kuscia's order, on which templates rely to see the other plugins' variables. Keys are made until `signal` aborts. */
export function createDomainPlugins(
  settings: PluginSettings,
  identity: Identity,
  root: string,
  signal: AbortSignal,
): Plugin[] {
  const { spareKeys, validityDays } = settings['cert-issuance'];
  return [
    imageSecurity(join(root, 'var/images/repositories')),
    envImport(settings['env-import']),
    certIssuance({ authority: identity.authority, keys: new KeyPool(spareKeys, signal), validityDays }),
    configRender(identity),
    bandwidthFilter(settings['bandwidth-filter']),
  ];
}

// From kuscia.yaml and Kuscia's variables to the settings that only a domain's node has.

import { join, resolve } from 'node:path';
import { findClosestMatch } from '../../errors/spelling.js';
import { createLayout } from '../../host/layout.js';
import type { RegistryLogin } from '../../images/contract.js';
import type { IdentitySettings } from '../../kuscia/identity.js';
import type { ImageSettings, Registry } from '../../kuscia/image-policy.js';
import type { DomainSettings, PluginSettings } from '../../kuscia/settings.js';
import type { Layer } from '../sections.js';
import { type KusciaFile, pluginFormats } from './format.js';
import { readLeniently, type Warn } from './lenient.js';

export interface KusciaEnvironment {
  file: string;
  root: string;
  env: NodeJS.ProcessEnv;
  /** What flags, variables and the `skiff:` section say, the strongest first. */
  given: Layer[];
  warn: Warn;
}

/**
 * Where `agent:` repeats a key from the top, it wins. Kuscia discards it, so one file can give Kuscia's own node and
 * this one different values.
 */
export function buildDomainSettings(kuscia: KusciaFile, around: KusciaEnvironment): Omit<DomainSettings, 'warnings'> {
  const { agent } = kuscia;
  const own = around.given.flatMap(({ node }) => node ?? []);
  const maxPods = own.find((node) => node.maxPods)?.maxPods;
  const reserved = (name: keyof KusciaFile['reservedResources']): number | undefined =>
    own.find((node) => node.reserved)?.reserved?.[name] ??
    findFirstAbove(0, agent.reservedResources[name], kuscia.reservedResources[name]);
  const storageFolder = join(around.root, 'var/storage');
  const { keepNodeOnExit, enableNodeReuse } = agent.node;
  return {
    isLite: kuscia.mode === 'lite',
    kusciaUsesContainerd: (kuscia.runtime ?? agent.provider.runtime) === 'containerd',
    identity: buildIdentitySettings(kuscia, around),
    images: buildImageSettings(kuscia, around),
    capacity: {
      ...kuscia.capacity,
      ...agent.capacity,
      pods: maxPods ?? agent.capacity.pods ?? kuscia.capacity.pods ?? 500,
    },
    reserve: {
      cpu: reserved('cpu') ?? 0.5,
      memory: reserved('memory') ?? 500 * 2 ** 20,
      bandwidth: reserved('bandwidth') ?? 10,
    },
    keepNodeOnExit: keepNodeOnExit || enableNodeReuse,
    nameFile: enableNodeReuse ? join(createLayout(around.root).state, 'node-name') : undefined,
    storageFolder,
    dataFolder: agent.diskPressurePath ?? join(storageFolder, 'data'),
    plugins: buildPluginSettings(agent.plugins, around),
  };
}

/** Kuscia takes a number that is too small to mean "not set". */
export function findFirstAbove(floor: number, ...values: (number | undefined)[]): number | undefined {
  return values.find((value) => value !== undefined && value > floor);
}

function buildIdentitySettings(kuscia: KusciaFile, { file, root, env }: KusciaEnvironment): IdentitySettings {
  const { domainKeyData, agent } = kuscia;
  const fromEnv = (name: string): string | undefined => (env[name] ? resolve(root, env[name]) : undefined);
  return {
    domainId: kuscia.domainID,
    certsFolder: join(root, 'var/certs'),
    keyData: domainKeyData === undefined ? undefined : { text: domainKeyData, origin: `domainKeyData in ${file}` },
    keyFile: kuscia.domainKeyFile,
    mayMakeKey: kuscia.mode === 'autonomy',
    caCertFile: fromEnv('DOMAIN_CA_CERT_FILE') ?? agent.cert.signingCertFile ?? kuscia.caFile,
    caKeyFile: fromEnv('DOMAIN_CA_KEY_FILE') ?? agent.cert.signingKeyFile ?? kuscia.caKeyFile,
    protocol: kuscia.protocol,
    tokenFile: kuscia.kusciaAPI.token.tokenFile,
  };
}

function buildImageSettings({ image, agent }: KusciaFile, { env, warn }: KusciaEnvironment): ImageSettings {
  const named = image.registries.find(({ name }) => name !== undefined && name === image.defaultRegistry);
  if (image.defaultRegistry && !named) {
    warn(['image', 'defaultRegistry'], 'is not the name of an entry in image.registries; the first one is used');
  }
  const listed = [...new Set([named ?? {}, ...image.registries])].flatMap(toRegistries);
  const [agentDefault, ...agentAllows] = [agent.registry.default, ...agent.registry.allows].map((entry) =>
    toRegistries({ ...entry, endpoint: entry.repository }),
  );
  const fromEnv = toRegistries({
    endpoint: env.REGISTRY_ENDPOINT,
    username: env.REGISTRY_USERNAME,
    password: env.REGISTRY_PASSWORD,
  });
  const first = agentDefault?.[0] ?? listed[0] ?? fromEnv[0];
  const allowed = [...listed, ...agentAllows.flat()];
  const remote = allowed.length > 0 ? 'listed' : 'any';
  return {
    defaultEndpoint: first?.endpoint,
    registries: [...new Set([...(first ? [first] : []), ...allowed])],
    pull: image.pullPolicy === 'local' ? 'never' : remote,
  };
}

function toRegistries(entry: RegistryLogin & { endpoint?: string }): Registry[] {
  const { username, password, identityToken, registryToken } = entry;
  const endpoint = entry.endpoint?.trim();
  const hasLogin = (username && password) || identityToken || registryToken;
  return endpoint
    ? [{ endpoint, login: hasLogin ? { username, password, identityToken, registryToken } : undefined }]
    : [];
}

function buildPluginSettings(
  entries: KusciaFile['agent']['plugins'],
  { root, warn }: KusciaEnvironment,
): PluginSettings {
  const names = Object.keys(pluginFormats);
  for (const [index, { name = '' }] of entries.entries()) {
    if (names.includes(name)) continue;
    const meant = findClosestMatch(name, names);
    warn(
      ['agent', 'plugins', index],
      `is ignored; ${meant ? `did you mean ${meant}?` : `the plugins are ${names.join(', ')}`}`,
    );
  }
  const settings = Object.entries(pluginFormats).map(([name, section]) => {
    const index = entries.findLastIndex((entry) => entry.name === name);
    const place = { path: ['agent', 'plugins', index, 'config'], folder: root };
    return [name, readLeniently(section, entries[index]?.config, place, warn)];
  });
  return Object.fromEntries(settings);
}

// The node's registry settings, for a pull that containerd makes.

import { mkdirSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Logger } from 'pino';
import { publishFile, readIfPresent } from '../../host/files.js';
import { Semaphore } from '../../time/semaphore.js';
import type { ImageService } from '../contract.js';
import { type Reference, tryParseReference } from '../reference.js';
import { findNodeLogin } from './node-login.js';
import { type Endpoint, findRegistrySettings, listEndpoints, type RegistrySettings } from './settings.js';

const OWN_FILE_MARK = '# Written by Skiff from images.registries. Remove this line to keep your own changes.';

export interface DelegatedPulls {
  registries?: RegistrySettings[];
  /** containerd's `config_path`. It is the machine's, so nothing is written there unless the operator names it. */
  hostsDir?: string;
  /** How many pulls may be under way at once. */
  maxParallel?: number;
}

/** CRI carries a login and nothing else. The rest goes into `hosts.toml`, which containerd reads at every pull. */
export function withDelegatedPulls(images: ImageService, settings: DelegatedPulls, log: Logger): ImageService {
  const turns = new Semaphore(settings.maxParallel ?? Number.POSITIVE_INFINITY);
  return {
    inspect: (reference) => images.inspect(reference),
    mayUse: (image, reference, credentialIds) => images.mayUse(image, reference, credentialIds),
    list: () => images.list(),
    remove: (reference) => images.remove(reference),
    usage: () => images.usage(),
    copyImage: (reference, target) => images.copyImage(reference, target),
    async pull(text, options) {
      const reference = tryParseReference(text);
      if (!reference) return images.pull(text, options);
      if (settings.hostsDir)
        updateHostsFile(join(settings.hostsDir, reference.registry, 'hosts.toml'), reference, settings);
      const login = options?.login ?? (await findNodeLogin(reference, settings, log));
      return turns
        .take(() => images.pull(text, { ...options, login }))
        .catch((error: unknown) => {
          if (error instanceof Error && !options?.signal?.aborted)
            error.message += suggestRemedy(error.message, reference, settings);
          throw error;
        });
    },
  };
}

function updateHostsFile(path: string, reference: Reference, settings: DelegatedPulls): void {
  const wanted = needsHostsFile(reference, settings) ? formatHostsFile(reference, settings) : undefined;
  const present = readIfPresent(path);
  if (present === wanted || present?.startsWith(OWN_FILE_MARK) === false) return;
  if (wanted === undefined) return rmSync(path);
  mkdirSync(dirname(path), { recursive: true });
  publishFile(path, wanted, { mode: 0o644 });
}

/** What to add to containerd's own words when its pull fails, if they point to a setting. */
function suggestRemedy(failure: string, reference: Reference, settings: DelegatedPulls): string {
  const { registry } = reference;
  const hostsDir = "set images.containerdHostsDir to the config_path of containerd's registry settings";
  if (needsHostsFile(reference, settings) && !settings.hostsDir) {
    return `; containerd has not been given the settings for ${registry}: ${hostsDir}`;
  }
  const remedy = (name: string): string => `; set ${name} for ${registry} in images.registries, and ${hostsDir}`;
  if (/HTTP response to HTTPS client/.test(failure)) return remedy('plainHttp');
  if (/unknown authority/.test(failure)) return remedy('caFile');
  return /tls: (?:bad certificate|certificate required)/.test(failure) ? remedy('certFile and keyFile') : '';
}

function needsHostsFile({ registry }: Reference, settings: DelegatedPulls): boolean {
  const { plainHttp, skipVerify, caFile, certFile, mirrors } = findRegistrySettings(registry, settings) ?? {};
  return Boolean(plainHttp || skipVerify || caFile || certFile || mirrors?.length);
}

/** JSON's strings and arrays are TOML's too. */
function formatHostsFile(reference: Reference, settings: DelegatedPulls): string {
  const endpoints = listEndpoints(reference, settings);
  const formatTable = ({ registry, origin, repository }: Endpoint): string[] => {
    const { caFile, certFile, keyFile, skipVerify } = findRegistrySettings(registry, settings) ?? {};
    const project = repository.slice(0, -reference.repository.length - 1);
    const entries = {
      capabilities: ['pull', 'resolve'],
      override_path: project ? true : undefined,
      ca: caFile,
      client: certFile && [[certFile, keyFile ?? '']],
      skip_verify: skipVerify,
    };
    const given = Object.entries(entries).filter(([, value]) => value !== undefined);
    const url = project ? `${origin}/v2/${project}` : origin;
    return [`[host.${JSON.stringify(url)}]`, ...given.map(([key, value]) => `${key} = ${JSON.stringify(value)}`)];
  };
  const server = `server = ${JSON.stringify(endpoints.at(-1)?.origin)}`;
  return [OWN_FILE_MARK, server, ...endpoints.flatMap(formatTable), ''].join('\n');
}

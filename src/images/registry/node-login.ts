import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage, hasCode } from '../../errors/errors.js';
import { rethrowIfExhausted } from '../../errors/exhaustion.js';
import { runProgram } from '../../host/children.js';
import type { RegistryLogin } from '../contract.js';
import { asFields, asText, parseJson } from '../oci/documents.js';
import { canonicalRegistry, IMPLIED_REGISTRY } from '../reference.js';
import { matchLogins, parseLogins } from './docker-config.js';
import { type Endpoint, findRegistrySettings, type NetworkSettings } from './settings.js';

const HELPER_TIMEOUT_MS = 20_000;

/** The node's own login for a repository: from its configuration, or else from `docker login`. */
export async function findNodeLogin(
  { registry, repository }: Pick<Endpoint, 'registry' | 'repository'>,
  network: NetworkSettings,
  log: Logger,
): Promise<RegistryLogin | undefined> {
  const { username, password } = findRegistrySettings(registry, network) ?? {};
  if (username) return { username, password };
  const path = join(process.env.DOCKER_CONFIG || join(homedir(), '.docker'), 'config.json');
  try {
    const content = readFileSync(path);
    return (
      matchLogins({ registry, repository }, parseLogins(content))[0]?.login ?? (await askHelper(content, registry))
    );
  } catch (error) {
    rethrowIfExhausted(error);
    // The image may need no login at all.
    if (!hasCode(error, 'ENOENT', 'ENOTDIR')) log.warn(`ignoring the logins of ${path}: ${errorMessage(error)}`);
    return undefined;
  }
}

async function askHelper(content: Buffer, registry: string): Promise<RegistryLogin | undefined> {
  const { auths, credHelpers, credsStore } = asFields(parseJson(content, 'the file'));
  const findEntry = (map: unknown): [string, unknown] | undefined =>
    Object.entries(asFields(map)).find(([key]) => canonicalRegistry(key) === registry);
  const helper = asText(findEntry(credHelpers)?.[1]) ?? (findEntry(auths) && asText(credsStore));
  if (!helper) return undefined;

  const program = `docker-credential-${helper}`;
  const input = registry === IMPLIED_REGISTRY ? `https://index.${registry}/v1/` : registry;
  const { error, stdout } = await runProgram(program, ['get'], { input, timeoutMs: HELPER_TIMEOUT_MS });
  if (error) throw new Error(`${program} ${error.message}`);
  const { Username, Secret } = asFields(parseJson(stdout, `the answer of ${program}`));
  if (Username === '<token>') return { identityToken: asText(Secret) };
  return { username: asText(Username), password: asText(Secret) };
}

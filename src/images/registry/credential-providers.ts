// kubelet's credential provider plugins: programs that print a registry's login, as the clouds supply them.
import { accessSync, constants, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { errorMessage, UsageError, UserError } from '../../errors/errors.js';
import { runProgram } from '../../host/children.js';
import { listIfPresent } from '../../host/files.js';
import { parseDuration } from '../../time/duration.js';
import type { RegistryLogin } from '../contract.js';
import type { Reference } from '../reference.js';
import { type LoginEntry, matchLogins, parseLogins, parseRegistryKey } from './docker-config.js';

/** An entry of a CredentialProviderConfig. */
interface ProviderSpec {
  name: string;
  apiVersion: string;
  matchImages: string[];
  defaultCacheDuration: string;
  args?: string[];
  env?: { name: string; value: string }[];
  tokenAttributes?: unknown;
}

interface Answer {
  entries: LoginEntry[];
  expiresAt: number;
}

const TIMEOUT_MS = 60_000;

export class CredentialProvider {
  readonly #spec: ProviderSpec;
  readonly #program: string;
  /** By repository, by registry, or under the empty key for all, as the plugin asked. */
  readonly #cache = new Map<string, Answer>();
  readonly #running = new Map<string, Promise<Answer>>();

  constructor(spec: ProviderSpec, binDir: string) {
    this.#spec = spec;
    this.#program = join(binDir, spec.name);
  }

  /** The best match first. Runs the plugin if it is meant for the image and its last answer has expired. */
  async findLogins(image: Reference): Promise<RegistryLogin[]> {
    if (matchLogins(image, this.#spec.matchImages.map(parseRegistryKey)).length === 0) return [];
    for (const [key, { expiresAt }] of this.#cache) if (expiresAt <= Date.now()) this.#cache.delete(key);
    const cached = [image.name, image.registry, ''].map((key) => this.#cache.get(key)).find(Boolean);
    const { entries } = cached ?? (await this.#askOnce(image));
    return matchLogins(image, entries).map(({ login }) => login);
  }

  #askOnce(image: Reference): Promise<Answer> {
    const running = this.#running.get(image.name) ?? this.#ask(image).finally(() => this.#running.delete(image.name));
    this.#running.set(image.name, running);
    return running;
  }

  async #ask(image: Reference): Promise<Answer> {
    const { name, apiVersion, args, env, defaultCacheDuration } = this.#spec;
    const { error, stdout, stderr } = await runProgram(this.#program, args ?? [], {
      input: JSON.stringify({ apiVersion, kind: 'CredentialProviderRequest', image: image.name }),
      env: { ...process.env, ...Object.fromEntries((env ?? []).map((variable) => [variable.name, variable.value])) },
      timeoutMs: TIMEOUT_MS,
    });
    // The message goes into a pod's events. The plugin's own output may hold the node's secrets, so it is the cause.
    if (error) throw new UserError(`the credential provider ${name} ${error.message}`, { cause: stderr.slice(-500) });
    const response = parseResponse(stdout);
    const keys = new Map([
      ['Image', image.name],
      ['Registry', image.registry],
      ['Global', ''],
    ]);
    const key = keys.get(response?.cacheKeyType ?? '');
    if (response?.apiVersion !== apiVersion || key === undefined) {
      throw new UserError(`the credential provider ${name} printed no CredentialProviderResponse of ${apiVersion}`);
    }
    const answer = {
      entries: parseLogins(Buffer.from(JSON.stringify({ auths: response.auth ?? {} }))),
      expiresAt: Date.now() + (parseDuration(response.cacheDuration ?? defaultCacheDuration) ?? 0),
    };
    this.#cache.set(key, answer);
    return answer;
  }
}

/**
 * Reads a CredentialProviderConfig, or a folder of them. `parse` gives a file's first YAML document. Fails with a
 * {@link UsageError} that names the file and the provider.
 */
export async function loadCredentialProviders(
  config: string,
  binDir: string,
  parse: (content: Buffer, name: string) => Promise<unknown>,
): Promise<CredentialProvider[]> {
  const stats = statSync(config, { throwIfNoEntry: false });
  if (!stats) throw new UsageError(`the credential providers' configuration ${config} does not exist`);
  const names = stats.isDirectory() ? listIfPresent(config).filter((name) => /\.(?:json|ya?ml)$/.test(name)) : [''];
  const providers: CredentialProvider[] = [];
  for (const file of names.sort().map((name) => join(config, name))) {
    const document = (await parse(readFileSync(file), file)) as { providers?: (ProviderSpec | null)[] } | undefined;
    if (!Array.isArray(document?.providers)) throw new UsageError(`${file} lists no providers`);
    for (const [index, spec] of document.providers.entries()) {
      const fault = spec ? findFault(spec, binDir) : 'is empty';
      if (fault || !spec) throw new UsageError(`${file}: providers[${index}] ${fault}`);
      providers.push(new CredentialProvider(spec, binDir));
    }
  }
  return providers;
}

function findFault(spec: ProviderSpec, binDir: string): string | undefined {
  const { name, apiVersion, matchImages, defaultCacheDuration, args, env, tokenAttributes } = spec;
  const isTexts = (value: unknown): boolean => Array.isArray(value) && value.every((it) => typeof it === 'string');
  if (typeof name !== 'string' || !/^[^/\s]+$/.test(name)) return 'needs a name: that of its program, without a folder';
  if (!apiVersion?.startsWith?.('credentialprovider.kubelet.k8s.io/')) {
    return 'needs an apiVersion, such as credentialprovider.kubelet.k8s.io/v1';
  }
  if (!isTexts(matchImages) || matchImages.length === 0) return 'needs matchImages, a list of patterns';
  if (parseDuration(defaultCacheDuration) === undefined) return 'needs a defaultCacheDuration, such as 12h';
  if (!isTexts(args ?? []) || !Array.isArray(env ?? [])) return 'must give args and env as lists';
  if (tokenAttributes) return "has tokenAttributes, and Skiff gives plugins no pod's token; remove them";
  try {
    accessSync(join(binDir, name), constants.X_OK);
    return undefined;
  } catch (error) {
    return `cannot be run: ${errorMessage(error)}`;
  }
}

function parseResponse(
  output: Buffer,
): { apiVersion?: string; cacheKeyType?: string; cacheDuration?: string; auth?: object } | undefined {
  try {
    return JSON.parse(output.toString());
  } catch {
    // The parser's message would quote the output, which may be a secret.
    return undefined;
  }
}

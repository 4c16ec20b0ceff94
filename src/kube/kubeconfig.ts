import { readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { createSecureContext } from 'node:tls';
import { errorMessage, UserError } from '../errors/errors.js';
import { bearer, createRotatingCredentials, readCredentialFile } from './credentials.js';
import { type Credential, type Credentials, checkEndpoint, type Endpoint, getAddress } from './endpoint.js';
import { createPluginCredentials, type ExecPlugin } from './exec-plugin.js';
import { parseYamlApart } from './yaml-apart.js';

type Section = Record<string, unknown>;

/** Each of these changes who the agent is, so none may be passed over in silence. */
const UNSUPPORTED = {
  'auth-provider': 'use an exec plugin',
  as: "use that user's own credential",
};

/** Rewrites a credential whenever it has been read from a kubeconfig, or from the files that one names. */
export type AmendCredential = (credential: Credential) => Credential;

/** Reads the server and user of a kubeconfig's current context. */
export async function loadKubeconfig(path: string, amend: AmendCredential = (given) => given): Promise<Endpoint> {
  let content: Buffer;
  try {
    content = readFileSync(path);
  } catch (error) {
    throw new UserError(`cannot read the kubeconfig: ${errorMessage(error)}`, { cause: error });
  }
  const [document] = await parseYamlApart(content, path);
  try {
    return buildEndpoint(document, dirname(resolve(path)), amend);
  } catch (error) {
    throw new UserError(`kubeconfig ${path}: ${errorMessage(error)}`, { cause: error });
  }
}

/** The endpoint in a parsed kubeconfig, whose relative paths start from `folder`. */
function buildEndpoint(kubeconfig: unknown, folder: string, amend: AmendCredential): Endpoint {
  const config = asSection(kubeconfig);
  const context = findEntry(config, 'context', getText(config, 'current-context'));
  const cluster = findEntry(config, 'cluster', getText(context, 'cluster'));
  const userName = getText(context, 'user');
  const user = userName ? findEntry(config, 'user', userName) : {};
  for (const [key, remedy] of Object.entries(UNSUPPORTED)) {
    if (cluster[key] || user[key]) throw new UserError(`${key} is not supported; ${remedy}`);
  }

  const server = getText(cluster, 'server');
  if (!server) throw new UserError('its cluster has no server; add one, such as https://HOST:6443');
  const endpoint: Endpoint = {
    server,
    proxyUrl: getText(cluster, 'proxy-url'),
    ca: readPem(cluster, 'certificate-authority', folder),
    serverName: getText(cluster, 'tls-server-name'),
    skipVerification: cluster['insecure-skip-tls-verify'] === true,
    namespace: getText(context, 'namespace'),
  };
  checkEndpoint(endpoint);
  // Like kubectl, send no credential in the clear.
  return getAddress(endpoint).secure
    ? { ...endpoint, credentials: buildCredentials(user, endpoint, folder, amend) }
    : endpoint;
}

function buildCredentials(user: Section, endpoint: Endpoint, folder: string, amend: AmendCredential): Credentials {
  if (!user.exec) return createRotatingCredentials(() => amend(readCredential(user, folder)));
  const exec = asSection(user.exec);
  const command = getText(exec, 'command');
  if (!command) throw new UserError("its user's exec has no command");
  const plugin: ExecPlugin = { ...exec, command: command.includes('/') ? resolve(folder, command) : command };
  return createPluginCredentials(plugin, {
    server: endpoint.server,
    'certificate-authority-data': endpoint.ca && Buffer.from(endpoint.ca).toString('base64'),
    'proxy-url': endpoint.proxyUrl,
    'tls-server-name': endpoint.serverName,
    'insecure-skip-tls-verify': endpoint.skipVerification,
  });
}

function readCredential(user: Section, folder: string): Credential {
  const cert = readPem(user, 'client-certificate', folder);
  const key = readPem(user, 'client-key', folder);
  if (!cert !== !key) throw new UserError('client-certificate and client-key go together; its user has only one');
  try {
    if (cert) createSecureContext({ cert, key, ca: [] });
  } catch (error) {
    throw new UserError(`client-certificate and client-key are not a usable pair: ${errorMessage(error)}`);
  }
  return { cert, key, authorization: readAuthorization(user, folder) };
}

function readAuthorization(user: Section, folder: string): string | undefined {
  const tokenFile = getText(user, 'tokenFile');
  const token = tokenFile ? readCredentialFile(resolve(folder, tokenFile), 'tokenFile') : getText(user, 'token');
  if (token !== undefined) return bearer(token);
  const username = getText(user, 'username');
  return username && `Basic ${Buffer.from(`${username}:${getText(user, 'password') ?? ''}`).toString('base64')}`;
}

/** Reads `KEY-data`, or else the file that `KEY` names. */
function readPem(section: Section, key: string, folder: string): string | undefined {
  const data = getText(section, `${key}-data`);
  const file = getText(section, key);
  let pem: string;
  if (data) pem = data.includes('-----BEGIN') ? data : Buffer.from(data, 'base64').toString();
  else if (file) pem = readCredentialFile(resolve(folder, file), key);
  else return undefined;
  if (/-----BEGIN [A-Z ]+-----[^]+-----END /.test(pem)) return pem;
  throw new UserError(`${data ? `${key}-data is not the base64 of` : `${key} ${file} is not`} a whole PEM file`);
}

/** The entry of this name in `clusters`, `contexts` or `users`. With no name, the only one. */
function findEntry(config: Section, kind: 'cluster' | 'context' | 'user', name: string | undefined): Section {
  const listed = config[`${kind}s`];
  const entries = Array.isArray(listed) ? listed.map(asSection) : [];
  if (entries.length === 0) throw new UserError(`it has no ${kind}s; check that it is a complete kubeconfig`);
  const names = entries.map((entry) => getText(entry, 'name'));
  const entry = name === undefined && entries.length === 1 ? entries[0] : entries[names.indexOf(name)];
  if (entry) return asSection(entry[kind]);
  const problem = name === undefined ? `no ${kind} is chosen` : `it has no ${kind} named ${JSON.stringify(name)}`;
  throw new UserError(`${problem}; choose one of: ${names.join(', ')}`);
}

function asSection(value: unknown): Section {
  return typeof value === 'object' && value !== null ? (value as Section) : {};
}

function getText(section: Section, key: string): string | undefined {
  const value = section[key];
  if (value === undefined || value === null || value === '') return undefined;
  if (typeof value === 'string' || typeof value === 'number') return String(value);
  throw new UserError(`${key} must be text; put it in quotes`);
}

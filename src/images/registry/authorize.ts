import { asFields, asText, parseJson } from '../oci/documents.js';
import { extractDetail, loginError, RegistryError, statusError } from './faults.js';
import type { Endpoint } from './settings.js';
import { type Reply, readDocument, type Transport } from './transport.js';

export interface Challenge {
  /** In lower case, like the names of the parameters. */
  scheme: string;
  parameters: Map<string, string>;
}

/** Reads a `WWW-Authenticate` header. Commas part both challenges and parameters, and also stand in quoted values. */
export function parseChallenges(header: string): Challenge[] {
  const challenges: Challenge[] = [];
  for (const [, word = '', quoted, bare] of header.matchAll(/([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?/g)) {
    const value = quoted?.replace(/\\(.)/g, '$1') ?? bare;
    if (value === undefined) challenges.push({ scheme: word.toLowerCase(), parameters: new Map() });
    else challenges.at(-1)?.parameters.set(word.toLowerCase(), value);
  }
  return challenges;
}

/** The `Authorization` header that answers a 401, or undefined if there is nothing to answer with. */
export async function authorize(header: string, endpoint: Endpoint, transport: Transport): Promise<string | undefined> {
  if (endpoint.login?.registryToken) return formatBearer(endpoint.login.registryToken, endpoint);
  const challenges = parseChallenges(header);
  const challenge = challenges.find(({ scheme }) => scheme === 'bearer');
  if (!challenge) return challenges.some(({ scheme }) => scheme === 'basic') ? formatBasic(endpoint) : undefined;

  const reply = await askForToken(challenge, endpoint, transport);
  const body = await readDocument(reply);
  if (reply.status === 400) throw loginError(endpoint, extractDetail(reply.status, body));
  if (reply.status !== 200) throw statusError(endpoint, 'a token', reply.status, body);
  const { token, access_token } = asFields(parseJson(body, `the token from ${reply.url.host}`));
  return formatBearer(asText(token) ?? asText(access_token) ?? '', endpoint);
}

/** Identity tokens are traded by POST. Passwords go by GET, which is all that some services know. */
function askForToken({ parameters }: Challenge, endpoint: Endpoint, transport: Transport): Promise<Reply> {
  const url = parseRealm(parameters.get('realm') ?? '', endpoint);
  const service = parameters.get('service');
  const scopes = (parameters.get('scope') || `repository:${endpoint.repository}:pull`).split(' ');
  const identityToken = endpoint.login?.identityToken;
  if (identityToken) {
    const form = { grant_type: 'refresh_token', refresh_token: identityToken, client_id: 'skiff' };
    const body = new URLSearchParams({ ...form, ...(service && { service }), scope: scopes.join(' ') }).toString();
    return transport.send(url, {
      method: 'POST',
      headers: { 'content-type': 'application/x-www-form-urlencoded' },
      body,
    });
  }
  if (service) url.searchParams.set('service', service);
  for (const scope of scopes) url.searchParams.append('scope', scope);
  return transport.send(url, { authorization: formatBasic(endpoint) });
}

function parseRealm(realm: string, { registry, origin, login }: Endpoint): URL {
  const url = URL.canParse(realm, origin) && realm ? new URL(realm, origin) : undefined;
  if (url?.protocol === 'https:') return url;
  if (url?.protocol === 'http:' && (!login || origin.startsWith('http:'))) return url;
  throw new RegistryError(`${registry} names a token service that is not an HTTPS address; correct its external URL`);
}

function formatBasic({ login }: Endpoint): string | undefined {
  if (!login?.username && !login?.password) return undefined;
  return `Basic ${Buffer.from(`${login.username ?? ''}:${login.password ?? ''}`).toString('base64')}`;
}

function formatBearer(token: string, { registry }: Endpoint): string {
  if (/^[!-~]+$/.test(token)) return `Bearer ${token}`;
  throw new RegistryError(`the token for ${registry} is empty or is not a token; see its token service's log`);
}

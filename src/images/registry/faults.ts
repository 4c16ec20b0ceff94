// Pull errors are what a pod's status shows, so each names the server, the cause and the remedy.
import { type CauseCode, withCause } from '../../errors/causes.js';
import { errorMessage, hasCode, UserError } from '../../errors/errors.js';
import { asFields } from '../oci/documents.js';
import type { Endpoint } from './settings.js';

export class RegistryError extends UserError {
  override readonly name = 'RegistryError';
  /** Whether the same request may succeed a moment later. */
  readonly mayPass: boolean;

  constructor(message: string, { code, mayPass = false }: { code?: CauseCode; mayPass?: boolean } = {}) {
    super(message);
    this.mayPass = mayPass;
    if (code) withCause(this, code);
  }
}

const TLS = { code: 'registry-tls' } as const;
const UNREACHABLE = { code: 'registry-unreachable' } as const;

/** A plain request met a server that wants TLS. */
export const WANTS_TLS = /HTTP request (?:to an HTTPS server|was sent to HTTPS port)/i;

export function stallError(host: string, ms: number): RegistryError {
  return new RegistryError(
    `${host} sent nothing for ${ms / 1000} s; check the server and the network to it`,
    UNREACHABLE,
  );
}

export function connectionError(error: unknown, url: URL, proxy: URL | undefined): RegistryError {
  if (error instanceof RegistryError) return error;
  const cause = error instanceof Error && 'reason' in error ? String(error.reason) : errorMessage(error).trim();
  const code = error instanceof Error && 'code' in error ? String(error.code) : '';
  const server = proxy ? `${url.host} (through the proxy ${proxy.host})` : url.host;
  const entry = `for ${url.host} in images.registries`;

  if (/wrong.version.number|packet.length.too.long/i.test(`${code} ${cause}`)) {
    return new RegistryError(`${server} speaks plain HTTP, not HTTPS; if that is meant, set plainHttp ${entry}`, TLS);
  }
  if (/alert.*(?:certificate|handshake.failure|unknown.ca)/i.test(`${code} ${cause}`)) {
    return new RegistryError(
      `${server} wants a client certificate that it trusts; set certFile and keyFile ${entry}`,
      TLS,
    );
  }
  if (/SELF_SIGNED|UNABLE_TO_(?:GET_ISSUER|VERIFY)/.test(code)) {
    return new RegistryError(`the certificate of ${server} is from an unknown authority; set caFile ${entry}`, TLS);
  }
  if (/CERT/.test(code)) {
    const remedy = `check it and this machine's clock, or set skipVerify ${entry}`;
    return new RegistryError(`the certificate of ${server} is not valid (${cause}); ${remedy}`, TLS);
  }
  if (hasCode(error, 'ECONNRESET', 'EPIPE', 'ERR_STREAM_PREMATURE_CLOSE')) {
    return new RegistryError(`${server} broke off the connection; check the server and the network to it`, {
      ...UNREACHABLE,
      mayPass: true,
    });
  }
  const remedy = 'check the name and the network, or bring the image with "agent image load"';
  return new RegistryError(`cannot reach ${server}: ${cause}; ${remedy}`, UNREACHABLE);
}

export function loginError({ registry, repository, login }: Endpoint, detail: string): RegistryError {
  const cause = login
    ? `refused the login${login.username ? ` of ${login.username}` : ''} for ${repository}`
    : `wants a login for ${repository}, or has no such repository`;
  const remedy = login
    ? 'check the password, and that this account may read the repository'
    : 'give one in imagePullSecrets or images.registries';
  const code = login ? 'registry-login-refused' : 'registry-login';
  return new RegistryError(`${registry} ${cause} (${detail}); ${remedy}`, { code });
}

export function statusError(endpoint: Endpoint, wanted: string, status: number, body: Buffer): RegistryError {
  const { registry, repository } = endpoint;
  const detail = extractDetail(status, body);
  if (status === 401 || status === 403) return loginError(endpoint, detail);
  if (status === 404) {
    const message = `${wanted} of ${repository} was not found at ${registry} (${detail}); check the name`;
    return new RegistryError(message, { code: 'image-not-found' });
  }
  if (WANTS_TLS.test(body.toString())) {
    return new RegistryError(`${registry} speaks HTTPS; remove its plainHttp in images.registries`, TLS);
  }
  const remedy = status === 429 ? 'it limits pulls, so wait, log in or use a mirror' : "see that server's log";
  const mayPass = status === 408 || status === 429 || status >= 500;
  return new RegistryError(`${registry} answered ${detail} when asked for ${wanted}; ${remedy}`, { mayPass });
}

/** The status with the registry's own words, which are kept short and on one line. */
export function extractDetail(status: number, body: Buffer): string {
  try {
    const { errors, details } = asFields(JSON.parse(body.toString()));
    const words = Array.isArray(errors) ? asFields(errors[0]).message : details;
    if (typeof words === 'string') return `HTTP ${status}: ${words.slice(0, 200).replace(/\p{C}+/gu, ' ')}`;
  } catch {
    // A page from a proxy or a web server, which says no more than its status.
  }
  return `HTTP ${status}`;
}

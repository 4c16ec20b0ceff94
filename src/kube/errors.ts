import { errorMessage, hasCode, UserError } from '../errors/errors.js';

/** The API's own account of a failure, as an answer's body or a watch's `ERROR` event. */
export interface FailureStatus {
  code?: number;
  reason?: string;
  message?: string;
  details?: { kind?: string; causes?: { reason?: string; field?: string; message?: string }[] };
}

/** A request that the API server refused or, with `status` 0, never answered. In that case its outcome is unknown. */
export class KubeError extends UserError {
  override readonly name = 'KubeError';
  readonly status: number;
  /** Such as `AlreadyExists` or `Conflict`; empty if the answer was not the API server's own. */
  readonly reason: string;
  readonly details: NonNullable<FailureStatus['details']>;

  constructor(request: string, failure: FailureStatus, options?: ErrorOptions) {
    super(`${request}: ${failure.message ?? `HTTP ${failure.code}`}`, options);
    this.status = failure.code ?? 500;
    this.reason = failure.reason ?? '';
    this.details = failure.details ?? {};
  }
}

/** Whether the API server answered with one of these HTTP statuses. */
export function hasStatus(error: unknown, ...statuses: number[]): error is KubeError {
  return error instanceof KubeError && statuses.includes(error.status);
}

/** Whether the API server is away or busy, so that the same call may work later. */
export function isOutage(error: unknown): boolean {
  return hasStatus(error, 0, 429, 500, 502, 503, 504);
}

/** Whether the API server itself says that there is no such object. A gateway without a route answers 404 too. */
export function isNotFound(error: unknown): boolean {
  return hasStatus(error, 404) && error.reason === 'NotFound';
}

/** Whether the API server found fault with the request itself, so that sending it again is of no use. */
export function isInvalid(error: unknown): boolean {
  return hasStatus(error, 400, 413, 422) && error.reason !== '';
}

export function parseRefusal(request: string, code: number, body: string): KubeError {
  const status = parseStatus(body);
  if (code === 401) {
    const message = 'the API server does not accept this credential (401); it may have expired or been revoked';
    return new KubeError(request, { ...status, code, message });
  }
  const excerpt = body.slice(0, 200).replace(/[\p{Cc}\s]+/gu, ' ');
  return new KubeError(request, { message: `HTTP ${code} ${excerpt}`.trim(), ...status, code });
}

export function createNoAnswerError(request: string, server: string, cause: unknown): KubeError {
  const message = `no answer from ${server}: ${errorMessage(cause).trim()}${suggestRemedy(server, cause)}`;
  return new KubeError(request, { code: 0, message }, { cause });
}

/** Gateways and proxies answer in text or HTML, not with a Status. */
function parseStatus(body: string): FailureStatus | undefined {
  try {
    const parsed = JSON.parse(body);
    return parsed?.kind === 'Status' ? parsed : undefined;
  } catch {
    return undefined;
  }
}

function suggestRemedy(server: string, cause: unknown): string {
  const untrusted = [
    'UNABLE_TO_VERIFY_LEAF_SIGNATURE',
    'UNABLE_TO_GET_ISSUER_CERT_LOCALLY',
    'SELF_SIGNED_CERT_IN_CHAIN',
    'DEPTH_ZERO_SELF_SIGNED_CERT',
  ];
  if (hasCode(cause, ...untrusted)) return "; give the cluster's CA as certificate-authority in the kubeconfig";
  if (hasCode(cause, 'ERR_TLS_CERT_ALTNAME_INVALID')) return '; use one of those names, or set tls-server-name';
  if (hasCode(cause, 'CERT_NOT_YET_VALID', 'CERT_HAS_EXPIRED')) return "; check this machine's clock";
  const isUnknownName = hasCode(cause, 'ENOTFOUND', 'EAI_AGAIN');
  const isUnreachable = hasCode(cause, 'ECONNREFUSED', 'EHOSTUNREACH', 'ENETUNREACH', 'ETIMEDOUT');
  // A lite domain's master has no address of its own.
  if (server.includes('//apiserver.master.svc') && (isUnknownName || isUnreachable)) {
    return "; the master is reached through the domain's gateway, so start Kuscia, and outside its container give --gateway HOST:PORT (Kuscia's script publishes port 13081)";
  }
  if (isUnknownName) return "; check the server's name, and this machine's DNS";
  return isUnreachable ? '; check that the API server runs at that address, and the network to it' : '';
}

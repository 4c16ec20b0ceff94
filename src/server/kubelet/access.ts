// Who is calling, and whether they may.
import type { TLSSocket } from 'node:tls';
import { errorMessage } from '../../errors/errors.js';
import type { KubeClient } from '../../kube/client.js';
import { apiPath } from '../../kube/paths.js';
import { HttpError } from './errors.js';

/** kubelet's times. */
const ALLOWED_FOR_MS = 5 * 60_000;
const DENIED_FOR_MS = 30_000;
const MAX_CACHED_REVIEWS = 1024;
const REVIEW_TIMEOUT_MS = 10_000;

export interface Caller {
  user: string;
  groups: string[];
}

/** A verb on this node. A right to any one of the subresources is enough. */
export interface Right {
  verb: 'get' | 'create';
  subresources: readonly string[];
}

export interface AccessOptions {
  nodeName: string;
  /** Certificates' common names. If any are listed, these may do everything and the control plane is not asked. */
  allowedClients: readonly string[];
  /** The control plane that decides otherwise, if there is one. */
  reviewer: () => Pick<KubeClient, 'create'> | undefined;
}

/** Undefined unless the caller has a certificate from the CA. */
export function authenticate(socket: TLSSocket): Caller | undefined {
  // `authorized` alone proves nothing: it is also true of a resumed session that never had a certificate.
  const certificate = socket.authorized ? socket.getPeerCertificate() : undefined;
  const user = [certificate?.subject?.CN ?? []].flat().at(-1);
  // A connection may outlive its certificate.
  if (!certificate || !user || Date.parse(certificate.valid_to) < Date.now()) return undefined;
  return { user, groups: [certificate.subject.O ?? [], 'system:authenticated'].flat() };
}

export class Authorizer {
  readonly #options: AccessOptions;
  readonly #reviews = new Map<string, { isAllowed: Promise<boolean>; expiresAt: number }>();

  constructor(options: AccessOptions) {
    this.#options = options;
  }

  /** Fails with 403, or with 500 if the control plane could not be asked. */
  async check(caller: Caller, { verb, subresources }: Right): Promise<void> {
    const asked = `(user=${caller.user}, verb=${verb}, resource=nodes, subresource(s)=[${subresources.join(' ')}])`;
    const { allowedClients, reviewer } = this.#options;
    if (allowedClients.includes(caller.user)) return;
    const client = allowedClients.length === 0 && reviewer();
    if (!client) throw new HttpError(403, `Forbidden ${asked}: not among this node's kubeletApi.allowedClients`);
    try {
      for (const subresource of subresources) if (await this.#review(client, caller, verb, subresource)) return;
    } catch (error) {
      const remedy = 'a node that may not ask can list its callers in kubeletApi.allowedClients';
      throw new HttpError(500, `Authorization error ${asked}: ${errorMessage(error)}; ${remedy}`);
    }
    throw new HttpError(403, `Forbidden ${asked}`);
  }

  #review(client: Pick<KubeClient, 'create'>, caller: Caller, verb: string, subresource: string): Promise<boolean> {
    const resourceAttributes = { verb, version: 'v1', resource: 'nodes', subresource, name: this.#options.nodeName };
    const spec = { ...caller, resourceAttributes };
    const key = JSON.stringify(spec);
    const known = this.#reviews.get(key);
    if (known && known.expiresAt > performance.now()) return known.isAllowed;

    const path = apiPath('authorization.k8s.io/v1', 'subjectaccessreviews');
    const isAllowed = client
      .create<{ status?: { allowed?: boolean } }>(path, { spec }, { timeoutMs: REVIEW_TIMEOUT_MS })
      .then(({ status }) => status?.allowed === true);
    const review = { isAllowed, expiresAt: Number.POSITIVE_INFINITY };
    isAllowed.then(
      (allowed) => (review.expiresAt = performance.now() + (allowed ? ALLOWED_FOR_MS : DENIED_FOR_MS)),
      () => (review.expiresAt = 0),
    );
    if (this.#reviews.size >= MAX_CACHED_REVIEWS) this.#reviews.clear();
    this.#reviews.set(key, review);
    return isAllowed;
  }
}

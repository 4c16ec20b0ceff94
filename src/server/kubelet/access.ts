// Who is calling, and whether they may.
import type { TLSSocket } from 'node:tls';
import { errorMessage } from '../../errors/errors.js';
import type { KubeClient } from '../../kube/client.js';
import { apiPath } from '../../kube/paths.js';
import { HttpError } from './errors.js';
import { REVIEW_TIMEOUT_MS, ReviewCache, type ReviewTtls } from './review-cache.js';

export interface Caller {
  user: string;
  groups: string[];
  uid?: string;
  extra?: Record<string, string[]>;
}

export type Reviewer = Pick<KubeClient, 'create'>;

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
  reviewer: () => Reviewer | undefined;
  bearerTokens: boolean;
  cacheTtl: ReviewTtls;
}

/** Never beside `allowedClients`: a control plane could vouch for any name on that list. */
export function acceptsTokens({ bearerTokens, allowedClients }: Omit<AccessOptions, 'nodeName'>): boolean {
  return bearerTokens && allowedClients.length === 0;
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
  readonly #reviews: ReviewCache<boolean>;

  constructor(options: AccessOptions) {
    this.#options = options;
    this.#reviews = new ReviewCache((isAllowed) => options.cacheTtl[isAllowed ? 'allowed' : 'denied']);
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
      const remedy = 'if this node may not ask the control plane, list the callers in kubeletApi.allowedClients';
      throw new HttpError(500, `Authorization error ${asked}: ${errorMessage(error)}; ${remedy}`);
    }
    throw new HttpError(403, `Forbidden ${asked}`);
  }

  #review(client: Reviewer, caller: Caller, verb: string, subresource: string): Promise<boolean> {
    const resourceAttributes = { verb, version: 'v1', resource: 'nodes', subresource, name: this.#options.nodeName };
    const spec = { ...caller, resourceAttributes };
    const path = apiPath('authorization.k8s.io/v1', 'subjectaccessreviews');
    return this.#reviews.get(JSON.stringify(spec), () =>
      client
        .create<{ status?: { allowed?: boolean } }>(path, { spec }, { timeoutMs: REVIEW_TIMEOUT_MS })
        .then(({ status }) => status?.allowed === true),
    );
  }
}

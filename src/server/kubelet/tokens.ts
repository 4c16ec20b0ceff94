import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { sha256 } from '../../host/sha256.js';
import { apiPath } from '../../kube/paths.js';
import type { AccessOptions, Caller, Reviewer } from './access.js';
import { HttpError } from './errors.js';
import { REVIEW_TIMEOUT_MS, ReviewCache } from './review-cache.js';

/** Anyone who reaches the port can send tokens, and each new one takes one of the client's 16 connections. */
const MAX_PENDING_REVIEWS = 8;

interface TokenReview {
  status?: {
    authenticated?: boolean;
    user?: { username?: string; uid?: string; groups?: string[]; extra?: Record<string, string[]> };
  };
}

/** Asks the control plane whose a bearer token is. */
export class TokenAuthenticator {
  readonly #reviewer: AccessOptions['reviewer'];
  readonly #log: Logger;
  readonly #reviews: ReviewCache<Caller | undefined>;
  #lastFailure: string | undefined;

  constructor({ reviewer, cacheTtl }: Pick<AccessOptions, 'reviewer' | 'cacheTtl'>, log: Logger) {
    this.#reviewer = reviewer;
    this.#log = log;
    this.#reviews = new ReviewCache(() => cacheTtl.tokens);
  }

  /** Undefined unless the `Authorization` header holds a token that the control plane accepts. */
  async authenticate(authorization = ''): Promise<Caller | undefined> {
    const token = /^bearer +(\S+)$/i.exec(authorization)?.[1];
    const client = this.#reviewer();
    if (!token || !client) return undefined;
    return this.#reviews.get(sha256(token), () => {
      if (this.#reviews.pending >= MAX_PENDING_REVIEWS) throw new HttpError(429, 'Too many new tokens; try again');
      return this.#review(client, token);
    });
  }

  async #review(client: Reviewer, token: string): Promise<Caller | undefined> {
    const path = apiPath('authentication.k8s.io/v1', 'tokenreviews');
    try {
      const { status } = await client.create<TokenReview>(path, { spec: { token } }, { timeoutMs: REVIEW_TIMEOUT_MS });
      this.#lastFailure = undefined;
      const { username: user, uid, groups = [], extra } = status?.user ?? {};
      return status?.authenticated === true && user ? { user, uid, groups, extra } : undefined;
    } catch (error) {
      // The cause goes to the log alone, since the caller is unknown. A proxy's error page may quote the request.
      const failure = errorMessage(error).replaceAll(token, '[token]');
      if (failure !== this.#lastFailure) this.#log.warn(`cannot review bearer tokens, so they get 401: ${failure}`);
      this.#lastFailure = failure;
      throw new HttpError(401, 'Unauthorized');
    }
  }
}

import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { KubeClient } from '../../kube/client.js';
import { isReady } from '../../kube/conditions.js';
import { bearer } from '../../kube/credentials.js';
import type { Endpoint } from '../../kube/endpoint.js';
import { hasStatus, isNotFound } from '../../kube/errors.js';
import { apiPath } from '../../kube/paths.js';
import type { Node } from '../../kube/types.js';
import { delayAfter } from '../../time/backoff.js';
import { sleep } from '../../time/timers.js';
import { timestamp } from '../../time/timestamp.js';
import { getRenewalTime, parseClaims, requestToken } from '../account-token.js';
import { fleetPath } from '../fleet.js';
import type { CredentialStore } from './credential-store.js';
import { type Applicant, buildEndpoint, enrol, JoinRefused } from './enrol.js';
import type { Invitation } from './invitation.js';
import type { Membership } from './membership.js';

export interface MemberOptions {
  home: CredentialStore;
  nodeName: string;
  route: Applicant['route'];
  /** Called when `problem` has cleared. */
  onRecovery?: () => void;
  log: Logger;
}

const BACKOFF = { initialMs: 250, maxMs: 30_000, jitter: 0.25 };
/** The first check-in comes before the node is ready, so the second follows soon. */
const SECOND_CHECK_IN_MS = 15_000;
/**
 * A refusal means little until it has been repeated. The API server denies a good credential until its authorizer has
 * read the roles, which are new after joining and after its own restart, and answers 401 if it cannot read the account.
 */
const LASTING_REFUSALS = 3;

/** A machine's half of joining: gets a credential of its own, renews it, and checks in. */
export class Member {
  /** Always gives the newest credential. */
  readonly endpoint: Endpoint;
  readonly #options: MemberOptions;
  readonly #client: KubeClient;
  #membership: Membership;
  #isSaved = true;
  #heldSince = performance.now();
  /** How far the API server's clock was ahead of this machine's at the last renewal. */
  #skewMs = 0;
  #refused = new AbortController();
  #problem: string | undefined;

  /** Takes up the stored credential without asking the control plane, or else registers. Fails with {@link JoinRefused}. */
  static async join(options: MemberOptions, signal: AbortSignal): Promise<Member> {
    const { home, nodeName, log } = options;
    const stored = await home.load();
    const invitation = await home.invitation().catch((error) => {
      if (!stored) throw error;
      log.warn(`${errorMessage(error)}; going on with the stored credential`);
    });
    if (stored && invitation && invitation.clusterNamespace !== stored.namespace) {
      const joined = `this node has joined the namespace ${stored.namespace}, not ${invitation.clusterNamespace}`;
      throw new JoinRefused(`${joined}; to leave that one, remove ${home.place}`);
    }
    const hasMoved = invitation && (invitation.apiServerURL !== stored?.server || invitation.apiServerCA !== stored.ca);
    if (stored?.nodeName === nodeName && !hasMoved) return new Member(options, stored);
    if (!invitation) {
      const lack = stored
        ? `its credential is for the name ${stored.nodeName}, not ${nodeName}`
        : 'it has neither a credential nor a token';
      throw new JoinRefused(`this node cannot join: ${lack}; ${home.howToRejoin}`);
    }
    const membership = await register(options, invitation, signal);
    log.info(
      `joined the namespace ${membership.namespace}; the credential is in ${home.place}, and the token is not needed again`,
    );
    return new Member(options, membership);
  }

  private constructor(options: MemberOptions, membership: Membership) {
    this.#options = options;
    this.#membership = membership;
    const credentials = {
      current: () => ({ authorization: bearer(this.#membership.token) }),
      refused: () => this.#refused.abort(),
    };
    this.endpoint = buildEndpoint(membership.server, membership.ca, credentials, options.route);
    this.#client = new KubeClient(this.endpoint, { connections: 1 });
  }

  /** Says so while the control plane refuses the credential. An outage is for others to report. */
  problem(): string | undefined {
    return this.#problem;
  }

  /** Checks in and renews until `signal` aborts. It never fails: whatever happens, the pods go on. */
  async keep(signal: AbortSignal): Promise<void> {
    signal.addEventListener('abort', () => this.#refused.abort(), { once: true });
    let failures = 0;
    let refusals = 0;
    for (let checkIns = 0; !signal.aborted; ) {
      try {
        this.#refused = new AbortController();
        await this.#checkInAndRenew(signal);
        [failures, refusals] = [0, 0];
        checkIns += 1;
        const pauseMs = Math.min(this.#membership.checkInIntervalMs, Math.max(this.#getMsToRenewal(), 60_000));
        await sleep(checkIns === 1 ? Math.min(pauseMs, SECOND_CHECK_IN_MS) : pauseMs, this.#refused.signal);
      } catch (error) {
        if (signal.aborted) break;
        failures += 1;
        refusals = hasStatus(error, 401, 403) || isNotFound(error) ? refusals + 1 : 0;
        if (refusals < LASTING_REFUSALS) {
          const level = failures === LASTING_REFUSALS ? 'warn' : 'debug';
          this.#options.log[level](`cannot check in or renew the credential: ${errorMessage(error)}`);
        } else if (await this.#joinAgain(signal)) [failures, refusals] = [0, 0];
        await sleep(delayAfter(failures, BACKOFF), signal);
      }
    }
    this.#client.close();
  }

  async #checkInAndRenew(signal: AbortSignal): Promise<void> {
    const { home, log, onRecovery } = this.#options;
    await this.#checkIn(signal);
    if (this.#problem) {
      this.#problem = undefined;
      log.info("the control plane accepts this node's credential again");
      onRecovery?.();
    }
    const claims = parseClaims(this.#membership.token);
    if (claims && this.#getMsToRenewal() <= 0) {
      const token = await requestToken(
        this.#client,
        claims.namespace,
        claims.account,
        claims.expiresAt - claims.issuedAt,
        signal,
      );
      this.#setMembership({ ...this.#membership, token });
      this.#skewMs = (parseClaims(token)?.issuedAt ?? Date.now()) - Date.now();
      this.#isSaved = false;
    }
    if (!this.#isSaved) await home.save(this.#membership);
    this.#isSaved = true;
    await home.forgetInvitation();
  }

  async #checkIn(signal: AbortSignal): Promise<void> {
    const { namespace, clusterName, nodeName } = this.#membership;
    const node = await this.#client.find<Node>(apiPath('v1', 'nodes', undefined, nodeName), { signal });
    const [ready, notReady] = isReady(node?.status) ? [[nodeName], []] : [[], [nodeName]];
    const agent = {
      lastSeen: timestamp(),
      namespace,
      readyNodes: ready.length,
      nonReadyNodes: notReady.length,
      readyNodeNames: ready,
      nonReadyNodeNames: notReady,
    };
    await this.#client.patch(
      fleetPath('clusters', namespace, clusterName, 'status'),
      'merge',
      { status: { agent } },
      { signal },
    );
  }

  /** By the clock, or by how long the token has been held, in case the clock is wrong. */
  #getMsToRenewal(): number {
    const claims = parseClaims(this.#membership.token);
    if (!claims) return Number.POSITIVE_INFINITY;
    const now = Math.max(Date.now() + this.#skewMs, claims.issuedAt + performance.now() - this.#heldSince);
    return getRenewalTime(claims) - now;
  }

  /** Answers whether there is a new credential. If not, it sets the problem. */
  async #joinAgain(signal: AbortSignal): Promise<boolean> {
    const { home, log } = this.#options;
    const hasExpired =
      (parseClaims(this.#membership.token)?.expiresAt ?? Number.POSITIVE_INFINITY) < Date.now() + this.#skewMs;
    let problem = `this node's credential has ${hasExpired ? 'expired' : 'been revoked'}, and its pods go on running`;
    try {
      const invitation = await home.invitation();
      if (
        invitation?.clusterNamespace === this.#membership.namespace &&
        invitation.apiServerURL === this.#membership.server
      ) {
        this.#setMembership(await register(this.#options, invitation, signal));
        log.info('the credential was refused, so this node has joined again with its token');
        return true;
      }
      problem += `; ${home.howToRejoin}`;
    } catch (cause) {
      problem += `; it cannot join again: ${errorMessage(cause)}`;
    }
    if (problem !== this.#problem && !signal.aborted) log.error(problem);
    this.#problem = problem;
    return false;
  }

  #setMembership(membership: Membership): void {
    this.#membership = membership;
    this.#heldSince = performance.now();
  }
}

async function register(
  { home, nodeName, route, log }: MemberOptions,
  invitation: Invitation,
  signal: AbortSignal,
): Promise<Membership> {
  let told = '';
  const onWaiting = (why: string): void => {
    if (why !== told) log.warn(`waiting to join: ${why}`);
    told = why;
  };
  const clientId = invitation.clientId ?? (await home.clientId(nodeName));
  const membership = await enrol(invitation, { nodeName, clientId, route, onWaiting }, signal);
  await home.save(membership);
  await home.forgetInvitation();
  return membership;
}

import { randomBytes } from 'node:crypto';
import { errorMessage, UserError } from '../../errors/errors.js';
import { createIfAbsent } from '../../kube/apply.js';
import { KubeClient } from '../../kube/client.js';
import { createTokenCredentials } from '../../kube/credentials.js';
import { type Credentials, type Endpoint, getAddress } from '../../kube/endpoint.js';
import { hasStatus, isInvalid } from '../../kube/errors.js';
import { apiPath } from '../../kube/paths.js';
import type { Secret } from '../../kube/types.js';
import { delayAfter } from '../../time/backoff.js';
import { sleep } from '../../time/timers.js';
import { API_VERSION, decodeData, getAnswerName, NODE_NAME_ANNOTATION } from '../fleet.js';
import type { Invitation } from './invitation.js';
import type { Membership } from './membership.js';

/** The control plane will not have this machine with this token. Trying again will not help. */
export class JoinRefused extends UserError {
  override readonly name = 'JoinRefused';
}

export interface Applicant {
  nodeName: string;
  clientId: string;
  /** In place of the manifest's address, and the way to it. */
  route: Partial<Pick<Endpoint, 'server' | 'gateway'>>;
  /** Told why there is no answer yet. */
  onWaiting(why: string): void;
}

const BACKOFF = { initialMs: 50, maxMs: 2000 };
/**
 * In a row, which takes three seconds or more. The API server denies a good token until its authorizer has read the
 * token's roles, and answers 401 while it cannot look up the token's account.
 */
const MAX_TRANSIENT_DENIALS = 6;
/** The authorizer's words. A quota, a webhook or a namespace that is being deleted answers 403 too. */
const LACKS_RIGHT = /cannot \w+ resource/;

export function buildEndpoint(
  server: string,
  ca: string,
  credentials: Credentials,
  route: Applicant['route'],
): Endpoint {
  const endpoint = { server: route.server ?? server, gateway: route.gateway, ca: ca || undefined, credentials };
  if (getAddress(endpoint).secure) return endpoint;
  throw new JoinRefused(`${endpoint.server} is not HTTPS, and a token is never sent in the clear`);
}

/** Registers with the bootstrap token, and waits for the answer through any outage. Fails with {@link JoinRefused}. */
export async function enrol(invitation: Invitation, applicant: Applicant, signal: AbortSignal): Promise<Membership> {
  const { apiServerURL: server, apiServerCA: ca, clusterNamespace: namespace, labels, checkInIntervalMs } = invitation;
  const client = new KubeClient(buildEndpoint(server, ca, createTokenCredentials(invitation.token), applicant.route));
  try {
    const { token, clusterName, error } = await requestCredential(client, invitation, applicant, signal);
    if (!token || !clusterName)
      throw new JoinRefused(`the registrar refused this machine: ${error ?? 'its answer holds no credential'}`);
    return { server, ca, token, namespace, clusterName, nodeName: applicant.nodeName, labels, checkInIntervalMs };
  } finally {
    client.close();
  }
}

async function requestCredential(
  client: KubeClient,
  invitation: Invitation,
  applicant: Applicant,
  signal: AbortSignal,
): Promise<Record<string, string>> {
  const { clusterNamespace: namespace, systemRegistrationNamespace, labels } = invitation;
  const { nodeName, clientId } = applicant;
  const clientRandom = randomBytes(32).toString('hex');
  // With a fixed name, sending it again adds nothing while it waits, and replaces it if it was dropped.
  const name = `request-${randomBytes(5).toString('hex')}`;
  const registration = {
    apiVersion: API_VERSION,
    kind: 'ClusterRegistration',
    metadata: { namespace, name, annotations: { [NODE_NAME_ANNOTATION]: nodeName } },
    spec: { clientID: clientId, clientRandom, clusterLabels: labels },
  };
  const answerPath = apiPath('v1', 'secrets', systemRegistrationNamespace, getAnswerName(clientId, clientRandom));
  let denials = 0;
  for (let attempt = 1; ; attempt++) {
    let why = `no registrar has answered yet; is "agent registrar" running? A machine that joins again waits up to 40 s for its earlier lease`;
    try {
      const answer = await client.find<Secret>(answerPath, { signal });
      if (answer) return decodeData(answer);
      await createIfAbsent(client, registration, { signal });
      denials = 0;
    } catch (error) {
      signal.throwIfAborted();
      denials = hasStatus(error, 401, 403) ? denials + 1 : 0;
      const isLasting = denials > MAX_TRANSIENT_DENIALS;
      if (isLasting && (hasStatus(error, 401) || LACKS_RIGHT.test(errorMessage(error)))) {
        throw new JoinRefused(
          `the token for the namespace ${namespace} has expired or been removed; create a new token, and a manifest from it`,
          { cause: error },
        );
      }
      if (isLasting || isInvalid(error)) throw new JoinRefused(errorMessage(error), { cause: error });
      why = errorMessage(error);
    }
    if (attempt > MAX_TRANSIENT_DENIALS) applicant.onWaiting(why);
    await sleep(delayAfter(attempt, BACKOFF), signal);
  }
}

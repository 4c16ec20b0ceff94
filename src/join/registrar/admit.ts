import { UserError } from '../../errors/errors.js';
import { apply, createIfAbsent } from '../../kube/apply.js';
import { isInvalid } from '../../kube/errors.js';
import { apiPath } from '../../kube/paths.js';
import type { KubeObject } from '../../kube/types.js';
import { list } from '../../kube/watch.js';
import { requestToken } from '../account-token.js';
import {
  API_VERSION,
  type Cluster,
  type ClusterRegistration,
  encodeData,
  fleetPath,
  GROUP,
  getAnswerName,
  getClusterName,
  joinName,
  NODE_NAME_ANNOTATION,
} from '../fleet.js';
import { RBAC_API_GROUP } from '../rbac.js';
import { buildMetadata, type Context, HOLDER_LABEL } from './context.js';
import { checkEarlierMachine } from './rejoin.js';
import { buildRbacObjects, getNodeRoleName } from './rights.js';
import { remove } from './sweep.js';

/** On a name's reservation: whose it is, as `NAMESPACE/CLUSTER`. */
const RESERVED_ANNOTATION = 'skiff/reserved-for';
const NODE_NAME = /^[a-z\d]([-a-z\d]*[a-z\d])?(\.[a-z\d]([-a-z\d]*[a-z\d])?)*$/;

class Refusal extends UserError {}

/**
 * Answers a registration, with a credential or with the reason why not, in a Secret that only its sender can name.
 * Resolves with false if the answer must wait for the lease of a machine that joined earlier.
 */
export async function answerRegistration(context: Context, registration: ClusterRegistration): Promise<boolean> {
  const { client, signal, log, registrationNamespace } = context;
  const { namespace, name } = registration.metadata;
  const { clientID = '', clientRandom = '' } = registration.spec ?? {};
  let answer: Record<string, string> | undefined;
  try {
    if (!clientID || clientRandom.length < 16)
      throw new Refusal('it needs a clientID, and a clientRandom of 16 characters or more');
    answer = await admit(context, registration, clientID);
  } catch (error) {
    if (!(error instanceof Refusal || (error instanceof UserError && isInvalid(error)))) throw error;
    log.warn(`refused the registration ${namespace}/${name}: ${error.message}`);
    answer = { error: error.message };
  }
  if (!answer) return false;
  const metadata = buildMetadata(registration, getAnswerName(clientID, clientRandom), registrationNamespace);
  const secret = {
    apiVersion: 'v1',
    kind: 'Secret',
    metadata,
    type: `${GROUP}/agent-credential`,
    data: encodeData(answer),
  };
  await apply(client, secret, { signal });
  const status = { granted: !answer.error, clusterName: answer.clusterName };
  await client.patch(fleetPath('clusterregistrations', namespace, name, 'status'), 'merge', { status }, { signal });
  return true;
}

async function admit(
  context: Context,
  registration: ClusterRegistration,
  clientId: string,
): Promise<Record<string, string> | undefined> {
  const { client, signal, log, registrationNamespace } = context;
  const { namespace, name, uid, annotations } = registration.metadata;
  const clusterName = getClusterName(clientId);
  const nodeName = annotations?.[NODE_NAME_ANNOTATION] ?? clusterName;
  const owner = `${namespace}/${clusterName}`;
  await checkName(context, nodeName, owner);
  const accountName = joinName(name, uid);
  const known = await findCluster(context, registration, clusterName, nodeName);
  const earlier = known
    ? (await listAccounts(context, known)).filter(({ metadata }) => metadata.name !== accountName)
    : [];
  const earlierMachine = await checkEarlierMachine(context, registration, nodeName, earlier);
  if (earlierMachine === 'unknown') return undefined;
  if (earlierMachine === 'running') {
    throw new Refusal(
      `the node ${nodeName} is running on another machine with the same client ID; stop it or, if this machine is a clone, give it a --node-name and a client ID of its own`,
    );
  }

  const cluster = await applyCluster(context, registration, clusterName, nodeName);
  const account = buildMetadata(cluster, accountName, registrationNamespace);
  const [role, ...rest] = buildRbacObjects(context, cluster, nodeName, account);
  const reservation = { ...role, metadata: { ...role.metadata, annotations: { [RESERVED_ANNOTATION]: owner } } };
  if (!(await createIfAbsent(client, reservation, { signal }))) {
    await checkName(context, nodeName, owner);
    await apply(client, reservation, { signal });
  }
  for (const object of [{ apiVersion: 'v1', kind: 'ServiceAccount', metadata: account }, ...rest]) {
    await apply(client, object, { signal });
  }
  // A machine has one credential: joining again ends the one from before.
  for (const each of earlier) await remove(context, each);
  log.info(`node ${nodeName} has joined the namespace ${namespace} as ${clusterName}`);
  return {
    token: await requestToken(client, registrationNamespace, account.name, context.credentialLifetimeMs, signal),
    deploymentNamespace: namespace,
    clusterNamespace: namespace,
    clusterName,
    systemNamespace: context.systemNamespace,
  };
}

/** A token must never give rights over another machine's Node. */
async function checkName({ client, signal }: Context, nodeName: string, owner: string): Promise<void> {
  if (nodeName.length > 200 || !NODE_NAME.test(nodeName))
    throw new Refusal('the node name is not a DNS name of at most 200 characters');
  const rolePath = apiPath(`${RBAC_API_GROUP}/v1`, 'clusterroles', undefined, getNodeRoleName(nodeName));
  const reservation = await client.find<KubeObject>(rolePath, { signal });
  const isTaken = reservation
    ? reservation.metadata.annotations?.[RESERVED_ANNOTATION] !== owner
    : await client.find(apiPath('v1', 'nodes', undefined, nodeName), { signal });
  if (isTaken) {
    throw new Refusal(
      `the node name ${nodeName} belongs to another machine; choose another with --node-name, or have that Node and its Cluster deleted`,
    );
  }
}

/** Refuses a client ID that has joined under another node name. */
async function findCluster(
  { client, signal }: Context,
  { metadata: { namespace }, spec }: ClusterRegistration,
  name: string,
  nodeName: string,
): Promise<Cluster | undefined> {
  const known = await client.find<Cluster>(fleetPath('clusters', namespace, name), { signal });
  const knownName = known?.metadata.annotations?.[NODE_NAME_ANNOTATION];
  if (known && (known.spec?.clientID !== spec?.clientID || knownName !== nodeName)) {
    throw new Refusal(
      `this client ID has joined as the node ${knownName}; use another, or have the Cluster ${namespace}/${name} deleted`,
    );
  }
  return known;
}

function applyCluster(
  { client, signal }: Context,
  { metadata: { namespace }, spec }: ClusterRegistration,
  name: string,
  nodeName: string,
): Promise<Cluster> {
  const labels = { ...spec?.clusterLabels, [`${GROUP}/cluster`]: name };
  const metadata = { name, namespace, labels, annotations: { [NODE_NAME_ANNOTATION]: nodeName } };
  return apply(
    client,
    { apiVersion: API_VERSION, kind: 'Cluster', metadata, spec: { clientID: spec?.clientID } },
    { signal },
  );
}

async function listAccounts(
  { client, signal, registrationNamespace }: Context,
  cluster: Cluster,
): Promise<KubeObject[]> {
  const path = apiPath('v1', 'serviceaccounts', registrationNamespace);
  return (await list(client, path, { labelSelector: `${HOLDER_LABEL}=${cluster.metadata.uid}`, signal })).items;
}

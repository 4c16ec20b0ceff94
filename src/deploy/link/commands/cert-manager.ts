import { errorMessage, UserError } from '../../../errors/errors.js';
import { createIfAbsent } from '../../../kube/apply.js';
import { hasStatus } from '../../../kube/errors.js';
import { sleep } from '../../../time/timers.js';
import type { Cluster } from '../../deploy.js';
import type { Deployer } from '../../deployer.js';
import { toCollection } from '../../kinds.js';
import { getCluster, type Link } from '../context.js';
import type { Handlers } from '../dispatcher.js';
import { buildDeployFailure, deployAndReport } from '../release-reports.js';
import { parseReleaseName, parseReleaseRequest } from './helm.js';

/** The name by which the platform's Certificates refer to their issuer. */
const ISSUER = 'letsencrypt-prod';
/** cert-manager's webhook must admit the issuer, and first has its image to pull. */
const WEBHOOK_WAIT_MS = 5 * 60_000;
const RETRY_MS = 1000;

export function certManagerCommands(link: Link, acmeEmail: string | undefined): Handlers {
  return {
    cert_manager_install: {
      permission: 'helm',
      async run(call): Promise<void> {
        const { deployer } = getUnrestrictedCluster(link);
        const request = parseReleaseRequest(call);
        // The platform gives no values, since its own agent brings the CRDs along.
        const needsDefinitions = !request.values && !(await deployer.serves(toCollection('Certificate')));
        const definitions = needsDefinitions && { set: 'installCRDs=true', keepDefinitions: true };
        const how = { key: call.key, mode: 'upgrade', verb: 'install', withHooks: false } as const;
        await deployAndReport(link, request, { ...how, ...definitions });
        await createIssuer(deployer, acmeEmail);
      },
      failure: ({ key, fields }) => buildDeployFailure(key, fields.commit),
    },
    cert_manager_uninstall: {
      permission: 'helm',
      async run(call): Promise<void> {
        const name = parseReleaseName(call);
        await getUnrestrictedCluster(link).releases.uninstall(name);
        call.reply({ status: 'deleted', ...name }, 'cert_manager_status');
      },
    },
  };
}

function getUnrestrictedCluster(link: Link): Cluster {
  const cluster = getCluster(link);
  if (cluster.restricted) throw new UserError('cert-manager is not managed in restricted mode');
  return cluster;
}

/** Leaves alone an issuer of that name that the cluster has already. */
async function createIssuer({ client, signal }: Deployer, email: string | undefined): Promise<void> {
  const acme = {
    server: 'https://acme-v02.api.letsencrypt.org/directory',
    email,
    privateKeySecretRef: { name: ISSUER },
    solvers: [{ http01: { ingress: { class: 'nginx' } } }],
  };
  const issuer = { ...toCollection('ClusterIssuer'), metadata: { name: ISSUER }, spec: { acme } };
  for (const deadline = performance.now() + WEBHOOK_WAIT_MS; ; await sleep(RETRY_MS, signal)) {
    try {
      await createIfAbsent(client, issuer, { signal });
      return;
    } catch (error) {
      const isStarting = hasStatus(error, 0, 404, 500, 503);
      if (isStarting && performance.now() < deadline) continue;
      throw new UserError(`cannot create the ClusterIssuer ${ISSUER}: ${errorMessage(error)}`, { cause: error });
    }
  }
}

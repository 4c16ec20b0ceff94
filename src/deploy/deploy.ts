// What GitOps and the link share: the deploy credential, and Helm.
import { setMaxListeners } from 'node:events';
import { join } from 'node:path';
import { Cron } from 'croner';
import type { Logger } from 'pino';
import type { Worker } from '../engine/module.js';
import { Fatal } from '../engine/outcomes.js';
import { errorMessage, UsageError } from '../errors/errors.js';
import { KubeClient } from '../kube/client.js';
import { loadKubeconfig } from '../kube/kubeconfig.js';
import { Deployer } from './deployer.js';
import { ReleaseController } from './helm/controller.js';
import { Helm } from './helm/helm.js';
import { ChartLogins } from './helm/logins.js';
import { Releases } from './helm/releases.js';

export interface DeployOptions {
  kubeconfig: string;
  folder: string;
  /** The agent's own namespace. Unless given, that of the kubeconfig's context. */
  namespace?: string;
  restricted: boolean;
  allowCleartextLogins?: boolean;
  agentVersion: string;
  clearCacheCron: string;
  trimHistory: boolean;
  concurrentReleases: number;
  log: Logger;
}

export interface Cluster {
  deployer: Deployer;
  kubeconfig: string;
  /** The agent's own. */
  namespace: string;
  restricted: boolean;
  releases: Releases;
  logins: ChartLogins;
  controller: ReleaseController;
}

export async function startDeploying(options: DeployOptions, signal: AbortSignal): Promise<Worker<Cluster>> {
  const { kubeconfig, restricted, agentVersion, trimHistory, log } = options;
  // Every request and program that is under way listens to it.
  setMaxListeners(0, signal);
  const schedule = parseSchedule(options.clearCacheCron);
  const endpoint = await loadKubeconfig(kubeconfig);
  const namespace = options.namespace ?? endpoint.namespace ?? 'default';
  const deployer = new Deployer(new KubeClient(endpoint), signal);
  const helm = new Helm({ folder: join(options.folder, 'helm'), kubeconfig, signal });
  const logins = new ChartLogins(deployer, namespace, options.allowCleartextLogins);
  const releases = new Releases({ helm, deployer, logins, agentVersion, restricted, trimHistory });
  const concurrency = options.concurrentReleases;
  const controller = new ReleaseController({ deployer, releases, restricted, concurrency, log });
  schedule.schedule(() =>
    helm.clearCache().catch((error) => log.warn(`cannot clear Helm's cache: ${errorMessage(error)}`)),
  );
  return {
    output: { deployer, kubeconfig, namespace, restricted, releases, logins, controller },
    problem: () => controller.problem(),
    async close(): Promise<void> {
      schedule.stop();
      await controller.close();
      deployer.client.close();
    },
  };
}

function parseSchedule(expression: string): Cron {
  try {
    return new Cron(expression);
  } catch (error) {
    throw new Fatal(new UsageError(`--clear-helm-cache-cron must be like "0 0 * * *" (${errorMessage(error)})`));
  }
}

import type { ListenAddress } from '../../config/kinds.js';
import type { GitSettings } from '../../deploy/gitops/gitops.js';
import type { LinkOptions } from '../../deploy/link/link.js';
import { Fatal, Terminate } from '../../engine/outcomes.js';
import { errorMessage, UsageError, UserError } from '../../errors/errors.js';
import { rethrowIfExhausted } from '../../errors/exhaustion.js';
import { packageVersion } from '../../host/package.js';
import type { Route } from '../../server/control/route.js';
import { serveRoutes } from '../../server/control/router.js';
import type { AgentModule, Context } from '../context.js';

interface Basics {
  url: string;
  folder: string;
  git: GitSettings;
}

export function linkModules(context: Context, basics: Basics): AgentModule[] {
  const { healthyPort, debugListen } = context.config.link;
  const modules = [linkModule(context, basics)];
  const routes = (): Promise<typeof import('../health-routes.js')> => import('../health-routes.js');
  if (healthyPort !== undefined) {
    const address = { host: '0.0.0.0', port: healthyPort };
    modules.push(listenerModule(context, 'healthy-listen', address, async () => (await routes()).linkRoutes(context)));
  }
  if (debugListen) {
    modules.push(listenerModule(context, 'listen', debugListen, async () => (await routes()).healthRoutes(context)));
  }
  return modules;
}

function linkModule(context: Context, basics: Basics): AgentModule {
  const { link, deploy } = context.config;
  const given = new URL(basics.url).searchParams;
  if (!link.tokenFile && !link.token && !given.has('token')) throw new UsageError('--connect needs --token-file');
  const clusterId = link.clusterId ?? given.get('clusterId') ?? '0';
  return {
    name: 'link',
    // Not the pods: the link is wanted most when they are in trouble.
    inputs: deploy.kubeconfig ? ['deploy'] : [],
    async start(inputs, signal) {
      const cluster = deploy.kubeconfig ? inputs.get('deploy') : undefined;
      const { createCleartextError, crossesNetworkInClear } = await import('../../deploy/cleartext.js');
      if (!deploy.allowCleartextLogins && crossesNetworkInClear(new URL(basics.url))) {
        throw createCleartextError("the link's token", 'wss');
      }
      const { startLink } = await import('../../deploy/link/link.js');
      const restart = new AbortController();
      const worker = startLink(
        { ...basics, ...buildLinkOptions(context), clusterId, cluster, restart: () => restart.abort(new Terminate()) },
        AbortSignal.any([signal, restart.signal]),
      );
      return { ...worker, done: worker.done?.then(() => restart.signal.throwIfAborted()) };
    },
  };
}

function buildLinkOptions(context: Context): Omit<LinkOptions, keyof Basics | 'clusterId' | 'cluster' | 'restart'> {
  const { link, deploy, audit } = context.config;
  const { env } = process;
  const rewritten = env.REWRITE_SSH_URL?.split(',') ?? [];
  return {
    token: link.token,
    tokenFile: link.tokenFile,
    agentVersion: link.agentVersion ?? packageVersion(),
    allowed: link.allow,
    sshHosts: new Map(env.ORIGIN_SSH_URL?.split(',').map((host, index) => [host, rewritten[index] ?? host])),
    keepNamespaces: env.SKIP_CHECK_EXIST_NAMESPACE === 'True',
    acmeEmail: env.ACME_EMAIL || undefined,
    platformId: link.platformId,
    statusIntervalMs: link.statusInterval,
    concurrency: { byKind: link.concurrent, others: link.concurrent.endpoint },
    maxPacketBytes: link.maxMessageLength,
    maxJobLogBytes: link.maxJobLogLength,
    kubectl: deploy.kubectl,
    policyFile: audit.policy,
    localPods: () => context.peek('pods'),
    tapLog: (sink) => context.logs.addSink(sink),
    log: context.logs.for('link'),
  };
}

/** A module named after its flag. */
function listenerModule(
  { logs }: Context,
  name: string,
  address: ListenAddress,
  routes: () => Promise<Route[]>,
): AgentModule {
  return {
    name,
    inputs: [],
    async start() {
      const router = await serveRoutes(address, { routes, log: logs.for('health') }).catch((error: unknown) => {
        rethrowIfExhausted(error);
        throw new Fatal(new UserError(`--${name}: ${errorMessage(error)}; name another port`));
      });
      return { close: () => router.close(), report: () => ({ address: router.address }) };
    },
  };
}

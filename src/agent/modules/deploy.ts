// GitOps and the link. Their code is loaded only when they start.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { type Config, hasControlPlane } from '../../config/config.js';
import type { GitOpsOptions, GitSettings } from '../../deploy/gitops/gitops.js';
import { fatalIfUsageError } from '../../engine/outcomes.js';
import { UsageError } from '../../errors/errors.js';
import { packageVersion } from '../../host/package.js';
import type { AgentModule, Context } from '../context.js';
import { linkModules } from './link.js';

export function deployModules(context: Context): AgentModule[] {
  const { config } = context;
  const { git, link, deploy } = config;
  if (git.url && hasControlPlane(config) && !deploy.kubeconfig) {
    throw new UsageError(
      "--git-url with a control plane needs --deploy-kubeconfig: a node's own credential may not deploy",
    );
  }
  const folder = join(context.layout.state, 'upstream');
  const modules = link.url ? linkModules(context, { url: link.url, folder, git: buildGitSettings(config) }) : [];
  if (deploy.kubeconfig && (git.url || link.url)) modules.push(deployModule(context, deploy.kubeconfig, folder));
  if (!git.url) return modules;

  const options: GitOpsOptions = {
    ...buildGitSettings(config),
    url: git.url,
    sshKeyFile: git.sshKey,
    folder: join(folder, 'git'),
    namespace: config.cluster.namespace ?? 'default',
    log: context.logs.for('gitops'),
  };
  return [
    ...modules,
    ...(deploy.kubeconfig ? [clusterGitOpsModule(context, options)] : standaloneGitOpsModules(context, options)),
  ];
}

function deployModule({ config, logs }: Context, kubeconfig: string, folder: string): AgentModule {
  const { deploy, link } = config;
  return {
    name: 'deploy',
    inputs: [],
    async start(_inputs, signal) {
      const { startDeploying } = await import('../../deploy/deploy.js');
      const options = {
        kubeconfig,
        folder,
        namespace: process.env.POD_NAMESPACE || config.cluster.namespace,
        restricted: deploy.restricted,
        allowCleartextLogins: deploy.allowCleartextLogins,
        agentVersion: link.agentVersion ?? packageVersion(),
        clearCacheCron: deploy.clearHelmCache,
        trimHistory: deploy.clearHelmHistory,
        concurrentReleases: link.concurrent.c7nhelmrelease,
        log: logs.for('deploy'),
      };
      return startDeploying(options, signal);
    },
  };
}

function clusterGitOpsModule({ config }: Context, options: GitOpsOptions): AgentModule {
  const only = config.cluster.namespace;
  return {
    name: 'gitops',
    inputs: ['deploy'],
    filter: fatalIfUsageError,
    async start(inputs, signal) {
      const cluster = inputs.get('deploy');
      const { createClusterFollower, startFollowing } = await import('../../deploy/gitops/gitops.js');
      const scope = { namespace: only ?? cluster.namespace, confined: only !== undefined };
      return startFollowing(await createClusterFollower(cluster, { ...options, ...scope }, signal), signal);
    },
  };
}

/** Two modules, so that the last revision's pods are looked after even if git cannot run. */
function standaloneGitOpsModules(context: Context, options: GitOpsOptions): AgentModule[] {
  const { config, layout } = context;
  const { namespace, log } = options;
  const folder = join(options.folder, 'manifests');
  const makeFolder = (): unknown => mkdirSync(folder, { recursive: true, mode: 0o700 });
  return [
    {
      name: 'gitops',
      inputs: [],
      filter: fatalIfUsageError,
      async start(_inputs, signal) {
        makeFolder();
        const { createFolderFollower, startFollowing } = await import('../../deploy/gitops/gitops.js');
        return startFollowing(await createFolderFollower(folder, options, signal), signal);
      },
    },
    {
      name: 'git-pods',
      inputs: ['pods'],
      async start(inputs, signal) {
        const pods = inputs.get('pods');
        makeFolder();
        const { ManifestSource } = await import('../../sources/manifests/source.js');
        const network = context.peek('local-network');
        const source = new ManifestSource({
          name: 'git',
          folder,
          namespace,
          nodeName: config.node.name,
          layout,
          network,
          log,
        });
        await source.preload();
        return {
          output: source,
          done: source.follow(pods.connect(source), signal),
          problem: () => source.faults[0],
          report: () => ({ faults: source.faults }),
        };
      },
    },
  ];
}

function buildGitSettings({ git, deploy }: Config): GitSettings {
  // The platform's repositories must never get the owner's key.
  const { url: _url, sshKey: _key, ...shared } = git;
  return {
    ...shared,
    knownHostsFile: git.knownHosts,
    pollIntervalMs: git.pollInterval,
    syncIntervalMs: git.syncInterval,
    timeoutMs: git.timeout,
    maxBytes: git.maxSize,
    allowCleartextLogins: deploy.allowCleartextLogins,
  };
}

import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import type { Config } from '../../config/config.js';
import { fatalUnlessExhausted } from '../../engine/outcomes.js';
import { UserError } from '../../errors/errors.js';
import { fitLabel } from '../../forward/marks.js';
import type { Marks } from '../../forward/options.js';
import { KubeClient } from '../../kube/client.js';
import { loadInClusterEndpoint } from '../../kube/in-cluster.js';
import { ANNOTATION, LABEL } from '../../kuscia/names.js';
import type { AgentModule, Context } from '../context.js';
import { loadEndpoint } from '../endpoint.js';

/** In place of the modules that run pods on this machine. */
export function forwardingModules(context: Context): AgentModule[] {
  return [
    backingClusterModule(context),
    forwardedPodsModule(context),
    ...(context.config.domain ? [leaderModule(context)] : []),
  ];
}

function backingClusterModule(context: Context): AgentModule {
  const { config } = context;
  const { kubeconfig, apiServer } = config.forward;
  return {
    name: 'backing-cluster',
    inputs: [],
    essential: true,
    async start() {
      if (!kubeconfig && !loadInClusterEndpoint()) {
        const setting = config.domain ? 'runk.kubeconfigFile' : '--forward-kubeconfig';
        throw new UserError(`this runtime runs pods in another cluster; name its kubeconfig with ${setting}`);
      }
      const endpoint = await loadEndpoint({
        ...config.cluster,
        kubeconfig,
        apiServer,
        inCluster: true,
        gateway: undefined,
      });
      const client = new KubeClient(endpoint);
      const namespace = config.forward.namespace ?? endpoint.namespace ?? 'default';
      const info = async (): Promise<{ version: string }> => {
        // Throws while the pods there cannot be listed.
        context.use('pods');
        return { version: (await client.get<{ gitVersion: string }>('/version')).gitVersion };
      };
      return {
        output: { name: 'kubernetes', info, client, namespace, marks: createMarks(config) },
        close: () => client.close(),
        report: () => ({ server: endpoint.server, namespace }),
      };
    },
    filter: fatalUnlessExhausted,
  };
}

function forwardedPodsModule(context: Context): AgentModule {
  const { config, layout, logs } = context;
  const { dns, collectLogs, labels, annotations, affinity, runtimeClassName } = config.forward;
  const { maxSize: maxBytes, maxFiles } = config.pods.logs;
  return {
    name: 'pods',
    inputs: ['backing-cluster', 'mode', 'node', ...(config.policy.sealed ? ['seal' as const] : [])],
    essential: true,
    async start(inputs) {
      const mode = inputs.get('mode');
      const { node } = inputs.get('node');
      const { ForwardingRunner } = await import('../../forward/runner.js');
      const runner = new ForwardingRunner({
        ...inputs.get('backing-cluster'),
        servedNamespace: config.cluster.namespace,
        shape: {
          labels,
          annotations,
          affinity,
          runtimeClassName,
          dns: dns.policy && { ...dns, policy: dns.policy },
          resolverFile: dns.resolverFile,
        },
        collectLogs: collectLogs ? { maxBytes, maxFiles } : undefined,
        layout,
        node: () => node.facts(),
        plugins: [...mode.plugins, ...context.plugins],
        hooks: config.policy.sealed ? [inputs.get('seal')] : [],
        policy: config.policy,
        imagePolicy: mode.imagePolicy,
        log: logs.for('pods'),
      });
      await runner.open();
      return {
        output: runner,
        problem: () => runner.problem(),
        report: () => ({ pods: runner.list().length }),
        async close() {
          if (context.stopsPods) await runner.drain();
          await runner.close();
        },
      };
    },
  };
}

/** A domain's nodes share a namespace in the other cluster, and one of them clears up after those that are gone. */
function leaderModule({ config, logs }: Context): AgentModule {
  const namespace = config.cluster.namespace ?? '';
  const log = logs.for('leader');
  return {
    name: 'leader',
    inputs: ['api', 'backing-cluster'],
    async start(inputs, signal) {
      const client = inputs.get('api');
      const backing = inputs.get('backing-cluster');
      const [{ whileLeader }, { sweepRegularly }] = await Promise.all([
        import('../../forward/election.js'),
        import('../../forward/sweeper.js'),
      ]);
      const election = {
        client,
        namespace,
        name: `${namespace}-agent`,
        identity: `${hostname()}_${randomUUID()}`,
        log,
      };
      const front = { client, source: 'api', namespace };
      return { done: whileLeader(election, (term) => sweepRegularly({ backing, front, log }, term), signal) };
    },
  };
}

/** Kuscia's in a domain, so that what its own agent started is adopted. Any other node owns only what it made. */
function createMarks({ domain, node }: Config): Marks {
  if (domain) {
    const owner = { [LABEL.domain]: domain.identity.domainId };
    return { owner, nodeLabel: LABEL.node, podUidLabel: LABEL.podUid, podNameAnnotation: ANNOTATION.ownerPod };
  }
  const nodeLabel = 'skiff/node';
  return {
    owner: { [nodeLabel]: fitLabel(node.name) },
    nodeLabel,
    podUidLabel: 'skiff/pod-uid',
    podNameAnnotation: 'skiff/pod',
  };
}

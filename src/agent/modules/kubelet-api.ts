import { fatalIfUserError } from '../../engine/outcomes.js';
import { getCurrentFile } from '../../kube/certificate-store.js';
import { getMirrorName, isStaticPod } from '../../sources/api/mirror-pod.js';
import type { AgentModule, Context } from '../context.js';
import { getCertDir } from '../endpoint.js';
import { isMirrored } from './mirror-pods.js';

/** The runner and the API server are looked up at each call, so that their restarts break no one's stream. */
export function kubeletApiModule(context: Context, clientCaFile: string): AgentModule {
  const { config, layout, logs } = context;
  return {
    name: 'kubelet-api',
    inputs: ['node'],
    essential: true,
    async start(inputs) {
      const { node, usage } = inputs.get('node');
      const [{ serveKubeletApi }, { collectMetrics }] = await Promise.all([
        import('../../server/kubelet/server.js'),
        import('../metrics.js'),
      ]);
      const hidesOwnPods = config.policy.sealed;
      const server = await serveKubeletApi({
        ...config.kubeletApi,
        clientCaFile,
        issuedFile: config.kubeletApi.requestCertificate ? getCurrentFile(getCertDir(config), 'server') : undefined,
        node,
        layout,
        usage,
        pods: () => context.use('pods'),
        preferredSource: 'api',
        getPublicName: (view) =>
          isStaticPod(view) && isMirrored(config, view.pod)
            ? getMirrorName(view.pod, node.name)
            : view.pod.metadata.name,
        hidesOwnPods,
        collectMetrics: (pods) => collectMetrics(context, hidesOwnPods ? pods : undefined),
        reviewer: () => context.peek('api'),
        problem: () => context.readiness.whyNot(),
        settings: getKubeletSettings(context),
        log: logs.for('kubelet-api'),
      });
      return { close: () => server.close(), report: () => ({ port: server.port }) };
    },
    filter: fatalIfUserError,
  };
}

/** The node's configuration, in the words of a KubeletConfiguration. */
export function getKubeletSettings({
  config: { kubeletApi, node, pods, policy },
  layout,
}: Context): Record<string, unknown> {
  return {
    port: kubeletApi.port,
    staticPodPath: pods.manifests,
    podLogsDir: layout.podLogs,
    clusterDNS: pods.clusterDns,
    clusterDomain: pods.clusterDomain,
    maxPods: node.maxPods,
    containerLogMaxSize: String(pods.logs.maxSize),
    containerLogMaxFiles: pods.logs.maxFiles,
    allowedUnsafeSysctls: policy.allowedUnsafeSysctls,
  };
}

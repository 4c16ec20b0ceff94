import { hasControlPlane } from '../config/config.js';
import type { AgentModule, Context } from './context.js';
import { apiModule, joinModule } from './modules/api.js';
import { apiPodsModule, ownershipModule } from './modules/api-pods.js';
import { certificateModules } from './modules/certificates.js';
import { controlModule, healthModule } from './modules/control.js';
import { deployModules } from './modules/deploy.js';
import { forwardingModules } from './modules/forwarding.js';
import { housekeepingModule, qosCgroupsModule } from './modules/kubelet.js';
import { kubeletApiModule } from './modules/kubelet-api.js';
import { mayWriteMirrorPods, mirrorPodsModule } from './modules/mirror-pods.js';
import { domainKeyModule, modeModule } from './modules/mode.js';
import { nodeModule } from './modules/node.js';
import { nodePluginsModule } from './modules/node-plugins.js';
import { departuresModule, podLogModule, podMetricsModule } from './modules/pod-observers.js';
import { podsModule } from './modules/pods.js';
import { registrationModule } from './modules/registration.js';
import { reloadModule } from './modules/reload.js';
import { remoteLogModules } from './modules/remote-log.js';
import { evictionModule, imageCollectionModule, logRetentionModule, podLimitsModule } from './modules/resources.js';
import { runtimeModule } from './modules/runtime.js';
import { receiptsHeadModule, sealModule } from './modules/seal.js';
import { shutdownModule } from './modules/shutdown.js';
import { localNetworkModule, manifestsModule, playModule } from './modules/standalone.js';
import { topologyModule } from './modules/topology.js';

/** The modules that a configuration calls for. An optional one imports its code in `start`. */
export function selectModules(context: Context): AgentModule[] {
  const { config } = context;
  const { manifests } = config.pods;
  const { clientCaFile } = config.kubeletApi;
  return [
    ...remoteLogModules(context),
    controlModule(context),
    healthModule(context),
    reloadModule(context),
    modeModule(context),
    nodeModule(context),
    podLogModule(context),
    playModule(context),
    podMetricsModule(),
    departuresModule(context),
    ...(config.policy.sealed ? [sealModule(context)] : []),
    ...(config.policy.sealed && hasControlPlane(config) ? [receiptsHeadModule(context)] : []),
    ...(config.runtime.kind === 'kubernetes' ? forwardingModules(context) : localModules(context)),
    logRetentionModule(context),
    ...(config.joined ? [joinModule(context, config.joined)] : []),
    ...(hasControlPlane(config)
      ? [apiModule(context), ownershipModule(context), registrationModule(context), apiPodsModule(context)]
      : []),
    // A domain's gateway may refuse even the question whether the cluster takes a topology.
    ...(hasControlPlane(config) && !config.domain ? [topologyModule(context)] : []),
    ...(config.domain ? [domainKeyModule(config.domain)] : []),
    ...(manifests ? [manifestsModule(context, manifests)] : []),
    ...(mayWriteMirrorPods(config) ? [mirrorPodsModule(context)] : []),
    ...(clientCaFile ? [kubeletApiModule(context, clientCaFile)] : []),
    ...certificateModules(context),
    ...(config.kubelet ? [housekeepingModule(context), qosCgroupsModule(context, config.kubelet)] : []),
    ...deployModules(context),
  ];
}

/** Those that run pods on this machine. A domain's node, like Kuscia's own, never evicts a task. */
function localModules(context: Context): AgentModule[] {
  return [
    runtimeModule(context),
    nodePluginsModule(context, hasControlPlane(context.config)),
    localNetworkModule(context),
    podsModule(context),
    podLimitsModule(),
    imageCollectionModule(context),
    ...(context.config.node.shutdownGracePeriods.length > 0 ? [shutdownModule(context)] : []),
    ...(context.config.domain ? [] : [evictionModule(context)]),
  ];
}

import { fatalUnlessExhausted } from '../../engine/outcomes.js';
import type { DomainSettings } from '../../kuscia/settings.js';
import { createKubeletProfile } from '../../node/kubelet-profile.js';
import type { AgentModule, Context } from '../context.js';
import { createImagePolicy } from '../image-store.js';

export function modeModule(context: Context): AgentModule {
  const { config } = context;
  const { name, labels, taints, maxPods, reserved, pressure } = config.node;
  return {
    name: 'mode',
    inputs: [],
    essential: true,
    async start(_, signal) {
      if (config.domain) {
        const { domainMode } = await import('../domain-mode.js');
        return { output: await domainMode(context, config.domain, signal) };
      }
      const rootDir = config.kubelet ? context.layout.kubelet.pods : config.rootDir;
      const options = { name, rootDir, labels, taints, maxPods, reserved, thresholds: pressure };
      const rights = config.joined && { namespaceRightsOnly: true, ownNodeRights: true };
      const plain = {
        profile: createKubeletProfile(options),
        plugins: [],
        imagePolicy: createImagePolicy(config),
        ...rights,
      };
      if (!config.kubelet) return { output: plain };
      const { kubeletMode } = await import('../kubelet-mode.js');
      return { output: await kubeletMode(context, config.kubelet, plain) };
    },
    filter: fatalUnlessExhausted,
  };
}

/** Tells the control plane the domain's public key, with which the domain's settings are encrypted. */
export function domainKeyModule(domain: DomainSettings): AgentModule {
  return {
    name: 'domain-key',
    inputs: ['api', 'registration'],
    async start(inputs, signal) {
      const client = inputs.get('api');
      await inputs.get('registration').registered;
      const [{ publishPublicKey }, { loadIdentity }] = await Promise.all([
        import('../../kuscia/domain-config.js'),
        import('../../kuscia/identity.js'),
      ]);
      await publishPublicKey(client, await loadIdentity(domain.identity), signal);
      return {};
    },
  };
}

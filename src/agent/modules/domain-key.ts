import type { DomainSettings } from '../../kuscia/settings.js';
import type { AgentModule } from '../context.js';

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

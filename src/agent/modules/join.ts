import { fatalUnlessExhausted } from '../../engine/outcomes.js';
import type { CredentialStore } from '../../join/member/credential-store.js';
import type { AgentModule, Context } from '../context.js';

/** Gets and keeps the node's own credential. With one stored, it starts whether or not the server answers. */
export function joinModule({ config, logs, readiness }: Context, home: CredentialStore): AgentModule {
  return {
    name: 'join',
    inputs: [],
    essential: true,
    async start(_, signal) {
      const { Member } = await import('../../join/member/member.js');
      const route = { server: config.cluster.apiServer, gateway: config.cluster.gateway };
      const options = {
        home,
        route,
        nodeName: config.node.name,
        onRecovery: () => readiness.update(),
        log: logs.for('join'),
      };
      const member = await Member.join(options, signal).catch((error) => {
        throw signal.aborted ? error : fatalUnlessExhausted(error);
      });
      return {
        output: member.endpoint,
        done: member.keep(signal),
        close: () => home.disconnect(),
        problem: () => member.problem(),
        report: () => ({ namespace: config.cluster.namespace, credential: home.place }),
      };
    },
  };
}

import { join } from 'node:path';
import type { Config } from '../../config/config.js';
import { fatalIfUserError } from '../../engine/outcomes.js';
import { errorMessage, UserError } from '../../errors/errors.js';
import { apiPath } from '../../kube/paths.js';
import { SyncLoop } from '../../time/sync-loop.js';
import type { AgentModule, Context } from '../context.js';

/** On the Node: the newest receipt, by which another party can later tell that the log was cut short. */
const HEAD_ANNOTATION = 'skiff/receipts-head';
/** However many tasks end, the Node is written at most this often. */
const HEAD_EVERY_MS = 2000;

export function getDataDir({ domain, policy, rootDir }: Config): string {
  if (domain && policy.dataDir && policy.dataDir !== domain.storageFolder)
    throw new UserError(
      `a domain's data is in ${domain.storageFolder}, where its tasks look for it; remove policy.dataDir`,
    );
  return domain?.storageFolder ?? policy.dataDir ?? join(rootDir, 'var/storage');
}

/** The runner of pods takes this as an input, so no pod is adopted while the seal is not in force. */
export function sealModule({ config, layout, logs }: Context): AgentModule {
  const isLocal = config.runtime.kind !== 'kubernetes';
  return {
    name: 'seal',
    inputs: ['mode', 'node', ...(isLocal ? ['runtime' as const] : [])],
    essential: true,
    async start(inputs, signal) {
      const { Seal } = await import('../../seal/seal.js');
      const { node } = inputs.get('node');
      const seal = new Seal({
        ...inputs.get('mode').seal,
        layout,
        dataDir: getDataDir(config),
        runtime: isLocal ? inputs.get('runtime') : undefined,
        dns: config.pods,
        nodeName: node.name,
        getNodeIp: () => node.ip,
        logRetentionMs: config.pods.logs.maxAge,
        log: logs.for('seal'),
      });
      await seal.open();
      return {
        output: seal,
        done: seal.run(signal),
        close: () => seal.close(),
        report: () => ({ ...seal.summarize() }),
      };
    },
    filter: fatalIfUserError,
  };
}

export function receiptsHeadModule({ config, logs }: Context): AgentModule {
  return {
    name: 'receipts-head',
    inputs: ['api', 'registration', 'seal'],
    async start(inputs, signal) {
      const [client, seal] = [inputs.get('api'), inputs.get('seal')];
      let [written, nextAt]: [string | undefined, number] = [undefined, 0];
      const loop = new SyncLoop(async () => {
        const { head } = seal;
        if (head === written) return undefined;
        if (Date.now() < nextAt) return nextAt;
        nextAt = Date.now() + HEAD_EVERY_MS;
        try {
          const patch = { metadata: { annotations: { [HEAD_ANNOTATION]: head } } };
          await client.patch(apiPath('v1', 'nodes', undefined, config.node.name), 'merge', patch, { signal });
          written = head;
        } catch (error) {
          logs.for('seal').debug(`cannot put the newest receipt on the Node yet: ${errorMessage(error)}`);
        }
        return nextAt;
      });
      await inputs.get('registration').registered;
      seal.onReceipt(() => loop.wake());
      loop.wake();
      return { close: () => loop.close() };
    },
  };
}

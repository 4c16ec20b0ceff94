import { fatalUnlessExhausted } from '../../engine/outcomes.js';
import { findDefaultAddress } from '../../host/machine.js';
import type { LogRotation } from '../../runtime/contract.js';
import { serveCri } from '../../runtime/cri/server/server.js';
import type { AgentModule, Context } from '../context.js';
import { openRuntime } from '../runtimes.js';

/** In CRI, rotating logs is the caller's job. */
const NO_ROTATION: LogRotation = { maxBytes: 0, maxFiles: 1 };

/** The one module of `agent cri`: the process runtime and its images, served at `endpoint`. */
export function criModule({ config, logs }: Context, endpoint: string): AgentModule {
  const log = logs.for('cri');
  return {
    name: 'cri',
    inputs: [],
    essential: true,
    async start() {
      const nodeIP = config.node.ip ?? findDefaultAddress();
      const opened = await openRuntime(
        { ...config, runtime: { ...config.runtime, kind: 'process' } },
        logs,
        NO_ROTATION,
      );
      try {
        const server = await serveCri({ runtime: opened.runtime, endpoint, nodeIP, log });
        log.info(`serving CRI at unix://${server.path}`);
        return { close: () => server.close().finally(() => opened.close()) };
      } catch (error) {
        await opened.close();
        throw error;
      }
    },
    filter: fatalUnlessExhausted,
  };
}

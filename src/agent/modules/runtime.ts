import { fatalUnlessExhausted } from '../../engine/outcomes.js';
import { errorMessage } from '../../errors/errors.js';
import type { RuntimeInfo } from '../../runtime/contract.js';
import type { AgentModule, Context } from '../context.js';
import { openRuntime } from '../runtimes.js';

const ASK_AGAIN_MS = 1000;

/** While the runtime is down, the module reports a problem and keeps running: the pods' workers wait for it by themselves. */
export function runtimeModule({ config, logs, readiness }: Context): AgentModule {
  const { maxSize: maxBytes, maxFiles } = config.pods.logs;
  return {
    name: 'runtime',
    // A mode may have to prepare the machine's cgroups first.
    inputs: ['mode'],
    essential: true,
    async start(_, signal) {
      const opened = await openRuntime(config, logs, { maxBytes, maxFiles });
      const runtime = config.kubeletApi.clientCaFile
        ? (await import('../../runtime/instrumented.js')).instrumentRuntime(opened.runtime)
        : opened.runtime;
      let info: RuntimeInfo | undefined;
      let problem: string | undefined = `${runtime.name} has not answered yet`;
      let retry: NodeJS.Timeout | undefined;

      const ask = async (): Promise<void> => {
        try {
          info = await runtime.info();
          problem = info.notReady;
        } catch (error) {
          problem = errorMessage(error);
        }
        clearTimeout(retry);
        if (problem && !signal.aborted) retry = setTimeout(() => void ask(), ASK_AGAIN_MS);
        readiness.update();
      };
      const stopListening = runtime.onChange(({ podUid }) => podUid === undefined && void ask());
      void ask();

      return {
        output: runtime,
        problem: () => problem,
        report: () => ({ name: runtime.name, ...info }),
        close() {
          clearTimeout(retry);
          stopListening();
          return opened.close();
        },
      };
    },
    filter: fatalUnlessExhausted,
  };
}

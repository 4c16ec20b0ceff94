import { getHeapStatistics } from 'node:v8';
import { errorMessage } from '../../errors/errors.js';
import type { AgentModule, Context } from '../context.js';

const QUIET_MS = 3000;
/** A collection stops the agent for some 40 ms, so it must be worth this much. */
const LEAST_GROWTH_BYTES = 2 << 20;

/**
 * Gives back the memory that a burst of pods has left as garbage. V8 collects only as a program allocates, so an idle
 * agent could keep it for minutes. This acts on the whole process, and so is not for a program that embeds the agent.
 */
export function heapModule({ logs }: Context): AgentModule {
  return {
    name: 'heap',
    inputs: ['pods'],
    start(inputs) {
      let settledBytes = 0;
      const shrink = async (): Promise<void> => {
        if (getHeapStatistics().total_heap_size - settledBytes < LEAST_GROWTH_BYTES) return;
        await collectGarbage().catch((error: unknown) => logs.for('heap').debug(errorMessage(error)));
        settledBytes = getHeapStatistics().total_heap_size;
      };
      const quiet = setTimeout(() => void shrink(), QUIET_MS).unref();
      const stopListening = inputs.get('pods').onChange(() => quiet.refresh());
      return {
        close() {
          stopListening();
          clearTimeout(quiet);
        },
      };
    },
  };
}

/** The session is within this process: it opens no port. */
async function collectGarbage(): Promise<void> {
  const { Session } = await import('node:inspector/promises');
  const session = new Session();
  session.connect();
  await session.post('HeapProfiler.collectGarbage').finally(() => session.disconnect());
}

import { errorMessage } from '../../errors/errors.js';
import { readFileVersion } from '../../host/files.js';
import type { Endpoint } from '../../kube/endpoint.js';
import { sleepToNextPeriod } from '../../time/timers.js';
import type { AgentModule, Context } from '../context.js';
import { Reloader } from '../reloader.js';

/** Two `stat` calls need no inotify, and see through the links of a mounted ConfigMap or Secret. */
const LOOK_EVERY_MS = 5000;
/** A refused server may only have been late in coming up. */
const RETRY_AFTER_MS = 60_000;

export function reloadModule(context: Context): AgentModule {
  const { config, layout, logs, machineLock } = context;
  const retarget = (endpoint: Endpoint): void => context.use('api').retarget(endpoint);
  const log = logs.for('reload');
  return {
    name: 'reload',
    inputs: [],
    start(_, signal) {
      const reloader = new Reloader({ config, layout, logs, machineLock, retarget });
      const versions = (): string => reloader.files.map(readFileVersion).join();
      let seen = versions();
      let refusal: { message: string; at: number } | undefined;

      const reload = async (limit: AbortSignal): ReturnType<Reloader['reload']> => {
        seen = versions();
        try {
          const reloaded = await reloader.reload(limit);
          refusal = undefined;
          return reloaded;
        } catch (error) {
          const message = errorMessage(error);
          if (message !== refusal?.message && !limit.aborted) log.warn(`${message}; going on as before`);
          refusal = { message, at: performance.now() };
          throw error;
        }
      };

      const follow = async (): Promise<void> => {
        const pause = (): Promise<void> => sleepToNextPeriod(LOOK_EVERY_MS, signal);
        for (await pause(); !signal.aborted; await pause()) {
          const isDue = refusal !== undefined && performance.now() - refusal.at > RETRY_AFTER_MS;
          if (isDue || versions() !== seen) await reload(signal).catch(() => {});
        }
      };

      return {
        output: reload,
        done: reloader.files.length > 0 ? follow() : undefined,
        problem: () => refusal?.message,
      };
    },
  };
}

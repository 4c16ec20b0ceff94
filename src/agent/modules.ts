import type { AgentModule, Context } from './context.js';
import { controlModule } from './modules/control.js';
import { healthModule } from './modules/health.js';
import { podMetricsModule } from './modules/pod-metrics.js';
import { remoteLogModules } from './modules/remote-log.js';

/** The modules that a configuration calls for. An optional one imports its code in `start`. */
export function modulesFor(context: Context): AgentModule[] {
  return [...remoteLogModules(context), controlModule(context), healthModule(context), podMetricsModule()];
}

import { hasControlPlane } from '../config/config.js';
import type { AgentModule, Context } from './context.js';
import { apiModule } from './modules/api.js';
import { apiPodsModule } from './modules/api-pods.js';
import { controlModule } from './modules/control.js';
import { healthModule } from './modules/health.js';
import { logRetentionModule } from './modules/log-retention.js';
import { podMetricsModule } from './modules/pod-metrics.js';
import { reloadModule } from './modules/reload.js';
import { remoteLogModules } from './modules/remote-log.js';

/** The modules that a configuration calls for. An optional one imports its code in `start`. */
export function modulesFor(context: Context): AgentModule[] {
  return [
    ...remoteLogModules(context),
    controlModule(context),
    healthModule(context),
    reloadModule(context),
    podMetricsModule(),
    logRetentionModule(context),
    ...(hasControlPlane(context.config) ? [apiModule(context), apiPodsModule(context)] : []),
  ];
}

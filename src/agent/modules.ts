import type { AgentModule, Context } from './context.js';
import { controlModule } from './modules/control.js';

/** The modules that a configuration calls for. An optional one imports its code in `start`. */
export function modulesFor(context: Context): AgentModule[] {
  return [controlModule(context)];
}

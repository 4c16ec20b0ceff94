import { serveControl } from '../../server/control/server.js';
import type { AgentModule, Context } from '../context.js';

/** Has no inputs, so that it answers whatever else is down. */
export function controlModule(context: Context): AgentModule {
  return {
    name: 'control',
    inputs: [],
    essential: true,
    start: () =>
      serveControl(context.layout, {
        routes: async () => (await import('../routes.js')).controlRoutes(context),
        log: context.logs.for('control'),
      }),
  };
}

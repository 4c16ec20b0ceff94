// The two sockets on which the agent answers about itself.

import { Fatal, Uninstall } from '../../engine/outcomes.js';
import { errorMessage, UserError } from '../../errors/errors.js';
import { rethrowIfExhausted } from '../../errors/exhaustion.js';
import type { Route } from '../../server/control/route.js';
import { serveRoutes } from '../../server/control/router.js';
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

const DEFAULT_ADDRESS = { host: '127.0.0.1', port: 10_248 };

/** Has no inputs, so that it can say what is down. */
export function healthModule(context: Context): AgentModule {
  const { listen } = context.config.health;
  const log = context.logs.for('health');
  const routes = async (): Promise<Route[]> => (await import('../health-routes.js')).healthRoutes(context);
  return {
    name: 'health',
    inputs: [],
    essential: true,
    async start() {
      if (listen === 'off') throw new Uninstall();
      try {
        const router = await serveRoutes(listen ?? DEFAULT_ADDRESS, { routes, log });
        return { close: () => router.close(), report: () => ({ address: router.address }) };
      } catch (error) {
        rethrowIfExhausted(error);
        const message = `cannot serve health checks: ${errorMessage(error)}; name another address with --health-listen`;
        if (listen) throw new Fatal(new UserError(message));
        // A port that nobody asked for, taken by kubelet or a second agent, is no reason to refuse pods.
        log.warn(message);
        throw new Uninstall();
      }
    },
  };
}

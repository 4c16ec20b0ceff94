import { podRoutes } from '../server/control/pods.js';
import type { Route } from '../server/control/route.js';
import { streamRoutes } from '../server/control/streams.js';
import type { Context } from './context.js';
import { introspectionRoutes } from './introspection.js';
import { whyRoutes } from './why-routes.js';

/** Everything that the control socket answers. This file is loaded at the first call. */
export function controlRoutes(context: Context): Route[] {
  return [
    ...introspectionRoutes(context),
    {
      method: 'GET',
      path: '/meta',
      handle: async ({ query }) => (await import('./meta-facts.js')).answerFact(context, query),
    },
    {
      method: 'POST',
      path: '/seal/refresh',
      handle: ({ query }) => context.peek('seal')?.refresh(query.get('uid') ?? ''),
    },
    { method: 'GET', path: '/top', handle: async () => (await import('./snapshot.js')).takeSnapshot(context) },
    ...whyRoutes(context),
    ...streamRoutes(() => context.use('pods'), context.layout),
    ...podRoutes(
      () => context.use('pods'),
      () => context.use('play'),
    ),
  ];
}

import { UserError } from '../errors/errors.js';
import { podRoutes } from '../server/control/pods.js';
import type { Route } from '../server/control/route.js';
import type { ManifestSource } from '../sources/manifests/source.js';
import type { Context } from './context.js';
import { introspectionRoutes } from './introspection.js';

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
    ...jobRoutes(context),
    ...podRoutes(
      () => context.use('pods'),
      () => context.use('play'),
      context.layout,
    ),
  ];
}

/** What `agent why` asks when a pod's own record does not hold the answer. */
function whyRoutes(context: Context): Route[] {
  const { cluster, pods, domain, node } = context.config;
  return [
    {
      method: 'GET',
      path: '/why/network',
      handle: async () =>
        (await import('../explain/node-network.js')).inspectNetwork({
          runtime: context.peek('runtime'),
          api: context.peek('api'),
          namespace: cluster.namespace,
          // In Kuscia's container, the machine's own resolver is the domain's DNS.
          hasDns: pods.clusterDns.length > 0 || domain !== undefined,
        }),
    },
    {
      method: 'GET',
      path: '/why/placement',
      async handle({ query }) {
        const api = context.peek('api');
        const wanted = { name: query.get('name') ?? '', namespace: query.get('namespace') ?? cluster.namespace };
        return api && (await import('../explain/elsewhere.js')).locatePod(api, wanted, node.name);
      },
    },
  ];
}

/** For `agent restart job/NAME`, since a finished Job may have no pod left by which to name it. */
function jobRoutes(context: Context): Route[] {
  const listSources = (): ManifestSource[] =>
    [context.peek('manifests'), context.peek('git-pods'), context.peek('play')?.detachedSource].filter(
      (source) => source !== undefined,
    );
  return [
    { method: 'GET', path: '/jobs/finished', handle: () => listSources().flatMap((each) => each.listFinishedJobs()) },
    {
      method: 'POST',
      path: '/jobs/restart',
      handle({ query }) {
        const uid = query.get('uid') ?? '';
        const source = listSources().find((each) => each.listFinishedJobs().some((job) => job.uid === uid));
        if (!source) throw new UserError('that Job has just been restarted or removed; "agent pods" shows its pods');
        source.restart(uid);
      },
    },
  ];
}

import { renderEnvStatus, renderHealth } from '../deploy/link/status.js';
import type { Route } from '../server/control/route.js';
import { probeRoutes, sendText } from '../server/health/probes.js';
import { profileRoutes } from '../server/health/profiles.js';
import { sendMetrics } from '../server/prometheus.js';
import type { Context } from './context.js';
import { collectMetrics } from './metrics.js';

/** What the health port answers, to anyone who can reach it. This file is loaded at the first call. */
export function healthRoutes(context: Context): Route[] {
  const { readiness, config } = context;
  return [
    ...probeRoutes(
      {
        // The engine restarts a failed module by itself, so an agent that answers is never mended by being killed.
        liveness: () => [{ name: 'agent' }],
        readiness: () => readiness.checks(),
        startup: () => readiness.checks().map((check) => (readiness.reached ? { name: check.name } : check)),
      },
      // kubeadm waits for kubelet's /healthz before there is an API server.
      config.kubelet ? 'liveness' : 'readiness',
    ),
    { method: 'GET', path: '/metrics', handle: ({ response }) => sendMetrics(response, collectMetrics(context)) },
    ...(config.link.url ? linkRoutes(context) : []),
    ...(config.health.profiles ? profileRoutes() : []),
  ];
}

export function linkRoutes(context: Context): Route[] {
  return Object.entries({ '/healthy': renderHealth, '/env_status': renderEnvStatus }).map(([path, page]) => ({
    method: 'GET',
    path,
    handle({ response }) {
      const { status, text } = page(context.peek('link')?.());
      sendText(response, status, text);
    },
  }));
}

import type { PodState } from '../../../src/pods/worker/actions.js';
import type { StatusInput } from '../../../src/pods/worker/status.js';

export const NOW = 1_000_000_000;
export const backoff = { initialMs: 10_000, maxMs: 300_000 };

export const running = (more = {}) => ({ startedAt: NOW - 5000, started: true, ready: true, ...more });

export const ended = (exitCode: number, more = {}, agoMs = 1000) => ({
  startedAt: NOW - 5000 - agoMs,
  end: { is: 'exited', exitCode, reason: exitCode === 0 ? 'Completed' : 'Error', finishedAt: NOW - agoMs },
  ...more,
});

/**
 * An admitted pod's record. Containers are given by name: those called `init…` or `sidecar…` are init containers,
 * those called `debug…` are ephemeral, and each has the run given, or none for null.
 */
export function recordOf(containers: Record<string, object | null>, spec = {}, more = {}) {
  const named = (pattern: RegExp) =>
    Object.keys(containers)
      .filter((name) => pattern.test(name))
      .map((name) => ({ name, image: 'app', ...(name.startsWith('sidecar') && { restartPolicy: 'Always' }) }));
  const runs = Object.entries(containers).flatMap(([name, run]) =>
    run ? [[name, { id: name, sandboxId: 'box', attempt: 0, streak: 0, image: 'app', imageRef: 'ref', ...run }]] : [],
  );
  return {
    source: 'test',
    pod: {
      metadata: { name: 'p', namespace: 'ns', uid: 'u' },
      spec: {
        restartPolicy: 'Never',
        initContainers: named(/^(init|sidecar)/),
        containers: named(/^(?!init|sidecar|debug)/),
        ephemeralContainers: named(/^debug/),
        ...spec,
      },
    },
    startTime: NOW - 60_000,
    admitted: true,
    runs: Object.fromEntries(runs),
    ips: [],
    conditions: [],
    ...more,
  };
}

/** The runtime has a ready sandbox, and just the containers that are running. */
export function situationOf(record, more = {}): PodState {
  const containers = Object.entries<any>(record.runs)
    .filter(([, run]) => !run.end)
    .map(([name, run]) => ({
      ...run,
      name,
      imageName: run.image,
      state: { is: run.startedAt ? 'running' : 'created' },
    }));
  const observed = { sandboxes: [{ id: 'box', ready: true }], containers };
  return { record, observed, volumes: {}, backoffs: new Map(), backoff, now: NOW, ...more } as PodState;
}

export function standingOf(record, more = {}): StatusInput {
  const facts = { hasSandbox: true, isStopping: false, isReleased: true, nodeIp: '192.0.2.1', runtimeName: 'rt' };
  return { record, backoffs: new Map(), ...facts, backoff, now: NOW, ...more };
}

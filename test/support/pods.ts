import { join } from 'node:path';
import { createLayout } from '../../src/host/layout.js';
import { apiPath } from '../../src/kube/paths.js';
import { hasFinished } from '../../src/pod-api/pod.js';
import { getLogDirectory } from '../../src/pods/logs/folders.js';
import { logTail } from '../../src/pods/logs/read.js';
import type { ControlPlane } from './control-plane.js';
import { waitFor } from './wait.js';

export const sh = (script: string, more?: object) => ({ command: ['sh', '-c', script], ...more });

/** Runs a script, then stays until told to stop. */
export const serve = (script: string, more?: object) =>
  sh(`trap 'exit 0' TERM; ${script}; while :; do sleep 3600 & wait $!; done`, more);

export const firstStatus = (pod) => pod.status.containerStatuses?.[0];
export const conditionOf = (pod, type: string) => pod.status.conditions?.find((each) => each.type === type);
export const isReady = (pod) => conditionOf(pod, 'Ready')?.status === 'True';
export const isFinished = (pod) => hasFinished(pod.status);

export interface Venue {
  cluster: ControlPlane;
  nodeName: string;
  /** The agent's root folder. */
  root: string;
  /** For containers that name none. */
  image: string;
}

/** A namespace of its own with one pod, `p`. Its containers are `c0`, `c1`… and `init0`, `init1`… */
export async function podScene({ cluster, nodeName, root, image }: Venue) {
  const { client } = cluster;
  const namespace = await cluster.namespace();
  const path = (resource: string, ...rest: string[]) => apiPath('v1', resource, namespace, ...rest);
  const named = (prefix: string) => (container: object, index: number) => ({
    name: prefix + index,
    image,
    ...container,
  });
  const scene = {
    namespace,
    path,
    create: (resource: string, name: string, body: object) =>
      client.create(path(resource), { ...body, metadata: { name } }),
    change: (resource: string, name: string, patch: object) => client.patch(path(resource, name), 'strategic', patch),
    pod: () => client.get<any>(path('pods', 'p')),
    start: (containers: object | object[], { initContainers, ...spec }: any = {}) =>
      scene.create('pods', 'p', {
        spec: {
          nodeName,
          restartPolicy: 'Never',
          containers: [containers].flat().map(named('c')),
          initContainers: initContainers?.map(named('init')),
          ...spec,
        },
      }),
    until: (holds: (pod: any) => unknown) =>
      waitFor(
        String(holds),
        async () => {
          const pod = await scene.pod();
          if (!holds(pod)) throw new Error(`its status is ${JSON.stringify(pod.status)}`);
          return pod;
        },
        { everyMs: 100 },
      ),
    delete: (gracePeriodSeconds?: number) => client.delete(path('pods', 'p'), { gracePeriodSeconds }),
    untilGone: () => waitFor('the pod to go', async () => !(await client.find(path('pods', 'p'))), { everyMs: 100 }),
    log: async (container = 'c0', attempt = 0) =>
      logTail(join(getLogDirectory(createLayout(root), await scene.pod()), container, `${attempt}.log`), {
        lines: 99,
        bytes: 9999,
      }),
    untilPrinted: (text: string, container?: string) =>
      waitFor(`"${text}" in the log`, async () => (await scene.log(container)).includes(text), { everyMs: 100 }),
    event: (reason: string) =>
      waitFor(
        `an event ${reason}`,
        async () => (await client.get<any>(path('events'))).items.find((event) => event.reason === reason),
        { everyMs: 100 },
      ),
  };
  return scene;
}

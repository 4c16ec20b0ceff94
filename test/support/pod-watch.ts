import { apiPath } from '../../src/kube/paths.js';
import { listAndWatch } from '../../src/kube/watch.js';
import type { ControlPlane } from './control-plane.js';

export type PodWatch = Awaited<ReturnType<typeof watchPods>>;

/** Follows a namespace's pods over one watch, through outages: for many pods at once, and for timing them. */
export async function watchPods({ client }: ControlPlane, namespace: string) {
  const pods = new Map<string, any>();
  const waiters = new Map<string, () => void>();
  const stopping = new AbortController();
  const path = (...rest: string[]) => apiPath('v1', 'pods', namespace, ...rest);

  await new Promise<void>((connected) => {
    const listener = {
      connected,
      replace(all) {
        pods.clear();
        for (const pod of all) pods.set(pod.metadata.name, pod);
        for (const look of waiters.values()) look();
      },
      put(pod) {
        pods.set(pod.metadata.name, pod);
        waiters.get(pod.metadata.name)?.();
      },
      drop(pod) {
        pods.delete(pod.metadata.name);
        waiters.get(pod.metadata.name)?.();
      },
    };
    const backoff = { initialMs: 100, maxMs: 500, jitter: 0 };
    void listAndWatch(client, path(), listener, { signal: stopping.signal, backoff });
  });

  /** One wait for a name at a time. While there is no such pod, `holds` is given undefined. */
  function wait(name: string, holds: (pod: any) => unknown, seconds: number): Promise<any> {
    return new Promise((resolve, reject) => {
      const deadline = setTimeout(() => {
        waiters.delete(name);
        reject(new Error(`waited ${seconds} s for ${name}, whose status is ${JSON.stringify(pods.get(name)?.status)}`));
      }, seconds * 1000);
      const look = () => {
        if (!holds(pods.get(name))) return;
        clearTimeout(deadline);
        waiters.delete(name);
        resolve(pods.get(name));
      };
      waiters.set(name, look);
      look();
    });
  }

  return {
    path,
    names: () => [...pods.keys()],
    until: (name: string, holds: (pod: any) => unknown, seconds = 180) =>
      wait(name, (pod) => pod && holds(pod), seconds),
    untilGone: (name: string, seconds = 180) => wait(name, (pod) => !pod, seconds),
    close: () => stopping.abort(),
  };
}

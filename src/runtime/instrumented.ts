import { publishActivity, secondsSince } from '../log/activity.js';
import type { Runtime } from './contract.js';

/** kubelet's `operation_type` for each call. Streams are left out, since they last as long as their callers like. */
const RUNTIME_OPERATIONS: Partial<Record<keyof Runtime, string>> = {
  info: 'status',
  runSandbox: 'run_podsandbox',
  stopSandbox: 'stop_podsandbox',
  removeSandbox: 'remove_podsandbox',
  listSandboxes: 'list_podsandbox',
  createContainer: 'create_container',
  startContainer: 'start_container',
  stopContainer: 'stop_container',
  removeContainer: 'remove_container',
  listContainers: 'list_containers',
  updateResources: 'update_container',
  run: 'exec_sync',
  runHook: 'exec_sync',
  stats: 'list_container_stats',
};
const IMAGE_OPERATIONS = { inspect: 'image_status', pull: 'pull_image', list: 'list_images', remove: 'remove_image' };

/** The same runtime, publishing how long each call took and whether it failed. */
export function instrumentRuntime<T extends Runtime>(runtime: T): T {
  const images = instrument(runtime.images, IMAGE_OPERATIONS, {});
  return instrument(runtime, RUNTIME_OPERATIONS, { images });
}

function instrument<T extends object>(target: T, operations: Record<string, string>, replacements: object): T {
  const members = new Map<string | symbol, unknown>(Object.entries(replacements));
  for (const [name, operation] of Object.entries(operations)) {
    const call = Reflect.get(target, name) as (...args: unknown[]) => Promise<unknown>;
    members.set(name, async (...args: unknown[]) => {
      const began = performance.now();
      let failed = true;
      try {
        const result = await call.apply(target, args);
        failed = false;
        return result;
      } finally {
        const seconds = secondsSince(began);
        publishActivity({ kind: 'runtime', operation, failed, seconds });
        if (name === 'listContainers' && args[0] === undefined) publishActivity({ kind: 'relist', seconds });
      }
    });
  }
  return new Proxy(target, {
    get(_, name): unknown {
      const member: unknown = members.get(name) ?? Reflect.get(target, name);
      // A method reaches its private fields only on the real object.
      return typeof member === 'function' ? member.bind(target) : member;
    },
  });
}

import type { ContainerStats, Runtime, RuntimeContainer, Sandbox } from '../../contract.js';
import { toSandboxMetadata } from '../messages/sandbox.js';
import { toAttributes, toContainerStats, toUsage } from '../messages/stats.js';
import type { Sent } from '../wire.js';
import { type Handlers, matchesFilter, requireById } from './handlers.js';

type Calls = 'ContainerStats' | 'ListContainerStats' | 'PodSandboxStats' | 'ListPodSandboxStats';

/** kubelet holds containers to their limits on storage by these figures. */
const IN_FULL = { writableLayer: true };

interface Sample {
  container: RuntimeContainer;
  stats: ContainerStats;
}

/** `mountpoint` is a folder on the file system that holds what containers write. */
export function statsHandlers(runtime: Runtime, mountpoint: string): Handlers<Calls> {
  const ofContainer = ({ stats, container }: Sample): Sent<'ContainerStats'> =>
    toContainerStats(stats, container, mountpoint);

  const ofSandbox = (sandbox: Sandbox, samples: Sample[]): Sent<'PodSandboxStats'> => {
    const { id, labels, annotations } = sandbox;
    const own = samples.filter(({ container }) => container.sandboxId === id);
    return {
      attributes: { id, metadata: toSandboxMetadata(sandbox), labels, annotations },
      linux: { ...toUsage(own.map(({ stats }) => stats)), containers: own.map(ofContainer) },
    };
  };

  return {
    async ContainerStats({ containerId }) {
      const container = requireById(await runtime.listContainers(), containerId, 'container');
      const stats = (await runtime.stats(container.podUid, IN_FULL)).find(({ id }) => id === container.id);
      return { stats: stats ? ofContainer({ container, stats }) : { attributes: toAttributes(container) } };
    },
    async ListContainerStats({ filter }) {
      const wanted = ({ container }: Sample): boolean =>
        matchesFilter(container, filter) && container.sandboxId.startsWith(filter?.podSandboxId ?? '');
      return { stats: (await sample(runtime)).filter(wanted).map(ofContainer) };
    },
    async PodSandboxStats({ podSandboxId }) {
      const sandbox = requireById(await runtime.listSandboxes(), podSandboxId, 'sandbox');
      return { stats: ofSandbox(sandbox, await sample(runtime, sandbox.pod.uid)) };
    },
    async ListPodSandboxStats({ filter }) {
      const [sandboxes, samples] = await Promise.all([runtime.listSandboxes(), sample(runtime)]);
      const wanted = sandboxes.filter((sandbox) => sandbox.ready && matchesFilter(sandbox, filter));
      return { stats: wanted.map((sandbox) => ofSandbox(sandbox, samples)) };
    },
  };
}

async function sample(runtime: Runtime, podUid?: string): Promise<Sample[]> {
  const [containers, all] = await Promise.all([runtime.listContainers(podUid), runtime.stats(podUid, IN_FULL)]);
  const byId = new Map(all.map((stats) => [stats.id, stats]));
  return containers.flatMap((container) => {
    const stats = byId.get(container.id);
    return stats ? [{ container, stats }] : [];
  });
}

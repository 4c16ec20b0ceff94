import type { Runtime, Sandbox } from '../../contract.js';
import { toContainerStatus } from '../messages/container.js';
import { fromSandboxConfig, toListedSandbox, toSandboxState, toSandboxStatus } from '../messages/sandbox.js';
import { omitZeroFields, type Sent, toNanoseconds } from '../wire.js';
import { findById, type Handlers, matchesFilter, requireById } from './handlers.js';

type Calls = 'RunPodSandbox' | 'StopPodSandbox' | 'RemovePodSandbox' | 'PodSandboxStatus' | 'ListPodSandbox';

export function sandboxHandlers(runtime: Runtime, nodeIP: string): Handlers<Calls> {
  const fullId = async (id: string): Promise<string> => findById(await runtime.listSandboxes(), id)?.id ?? id;
  return {
    async RunPodSandbox({ config, runtimeHandler }) {
      const { id } = await runtime.runSandbox({ ...fromSandboxConfig(config), ...omitZeroFields({ runtimeHandler }) });
      return { podSandboxId: id };
    },
    async StopPodSandbox({ podSandboxId }) {
      await runtime.stopSandbox(await fullId(podSandboxId));
      return {};
    },
    async RemovePodSandbox({ podSandboxId }) {
      await runtime.removeSandbox(await fullId(podSandboxId));
      return {};
    },
    async PodSandboxStatus({ podSandboxId }) {
      const timestamp = toNanoseconds(Date.now());
      const sandbox = requireById(await runtime.listSandboxes(), podSandboxId, 'sandbox');
      const containers = await runtime.listContainers(sandbox.pod.uid);
      return {
        status: toStatusWithNodeIp(sandbox, nodeIP),
        containersStatuses: containers.filter(({ sandboxId }) => sandboxId === sandbox.id).map(toContainerStatus),
        timestamp,
      };
    },
    async ListPodSandbox({ filter }) {
      const wanted = (sandbox: Sandbox): boolean =>
        matchesFilter(sandbox, filter) && (!filter?.state || filter.state.state === toSandboxState(sandbox));
      return { items: (await runtime.listSandboxes()).filter(wanted).map(toListedSandbox) };
    },
  };
}

/** kubelet replaces a ready sandbox that asked for a network and shows no address, so this one gets the node's. */
export function toStatusWithNodeIp(sandbox: Sandbox, nodeIP: string): Sent<'PodSandboxStatus'> {
  const borrows = sandbox.ready && sandbox.ips.length === 0 && sandbox.namespaces.network === 'pod';
  return toSandboxStatus(borrows ? { ...sandbox, ips: [nodeIP] } : sandbox);
}

import type { Runtime, RuntimeContainer } from '../../contract.js';
import { CONTAINER_STATES, fromContainerConfig, toContainerStatus, toListedContainer } from '../messages/container.js';
import { fromResources } from '../messages/linux.js';
import { fromSandboxConfig } from '../messages/sandbox.js';
import { findById, type Handlers, matchesFilter, requireById } from './handlers.js';

type Calls =
  | 'CreateContainer'
  | 'StartContainer'
  | 'StopContainer'
  | 'RemoveContainer'
  | 'ListContainers'
  | 'ContainerStatus'
  | 'UpdateContainerResources'
  | 'ReopenContainerLog';

export function containerHandlers(runtime: Runtime): Handlers<Calls> {
  const fullId = async (id: string): Promise<string> => findById(await runtime.listContainers(), id)?.id ?? id;
  return {
    async CreateContainer({ podSandboxId, config, sandboxConfig }) {
      const { id } = requireById(await runtime.listSandboxes(), podSandboxId, 'sandbox');
      return {
        containerId: await runtime.createContainer(id, fromContainerConfig(config), fromSandboxConfig(sandboxConfig)),
      };
    },
    async StartContainer({ containerId }) {
      await runtime.startContainer(await fullId(containerId));
      return {};
    },
    async StopContainer({ containerId, timeout }) {
      await runtime.stopContainer(await fullId(containerId), Math.max(timeout, 0));
      return {};
    },
    async RemoveContainer({ containerId }) {
      await runtime.removeContainer(await fullId(containerId));
      return {};
    },
    async ListContainers({ filter }) {
      const wanted = (container: RuntimeContainer): boolean =>
        matchesFilter(container, filter) &&
        container.sandboxId.startsWith(filter?.podSandboxId ?? '') &&
        (!filter?.state || filter.state.state === CONTAINER_STATES[container.state.is]);
      return { containers: (await runtime.listContainers()).filter(wanted).map(toListedContainer) };
    },
    async ContainerStatus({ containerId }) {
      return { status: toContainerStatus(requireById(await runtime.listContainers(), containerId, 'container')) };
    },
    async UpdateContainerResources({ containerId, linux }) {
      const { id, resources } = requireById(await runtime.listContainers(), containerId, 'container');
      // What the caller leaves at zero stays as it is.
      await runtime.updateResources(id, { ...resources, ...fromResources(linux) });
      return {};
    },
    async ReopenContainerLog({ containerId }) {
      await runtime.reopenLog(await fullId(containerId));
      return {};
    },
  };
}

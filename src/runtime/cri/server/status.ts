import type { Runtime } from '../../contract.js';
import { SKIFF_INFO } from '../messages/info.js';
import type { Sent } from '../wire.js';
import type { Handlers } from './handlers.js';

/** What kubelet has always sent, and expects back, as the version of its own runtime API. */
const KUBELET_API_VERSION = '0.1.0';

export function statusHandlers(
  runtime: Runtime,
): Handlers<'Version' | 'Status' | 'RuntimeConfig' | 'UpdateRuntimeConfig'> {
  return {
    async Version() {
      const { version } = await runtime.info();
      return {
        version: KUBELET_API_VERSION,
        runtimeName: runtime.name,
        runtimeVersion: version,
        runtimeApiVersion: 'v1',
      };
    },
    async Status({ verbose }) {
      const info = await runtime.info();
      return {
        status: {
          conditions: [
            condition('RuntimeReady', 'RuntimeNotReady', info.notReady),
            condition('NetworkReady', 'NetworkPluginNotReady', info.networkNotReady),
          ],
        },
        runtimeHandlers: [{ name: '', features: { recursiveReadOnlyMounts: true, userNamespaces: false } }],
        features: { supplementalGroupsPolicy: true },
        info: verbose ? { [SKIFF_INFO]: JSON.stringify(info) } : undefined,
      };
    },
    RuntimeConfig: async () => ({ linux: { cgroupDriver: 'CGROUPFS' } }),
    // It offers the node's pod CIDR, but addresses come from the CNI configuration alone.
    UpdateRuntimeConfig: async () => ({}),
  };
}

function condition(type: string, reason: string, fault: string | undefined): Sent<'RuntimeCondition'> {
  return fault === undefined ? { type, status: true } : { type, status: false, reason, message: fault };
}

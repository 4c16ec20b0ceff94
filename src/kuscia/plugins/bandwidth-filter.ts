import type { Plugin } from '../../pod-api/plugin.js';
import { allContainers } from '../../pod-api/pod.js';
import { BANDWIDTH } from '../names.js';

/** The other cluster's nodes do not offer Kuscia's bandwidth resource, so a pod that asks for it would never be placed. */
export function bandwidthFilter({ stripOnRunk }: { stripOnRunk: boolean }): Plugin {
  return {
    name: 'bandwidth-filter',
    amendForwardedPod({ pod: { spec } }) {
      if (!stripOnRunk) return;
      for (const { resources } of allContainers(spec)) {
        delete resources?.requests?.[BANDWIDTH];
        delete resources?.limits?.[BANDWIDTH];
      }
      delete spec.overhead?.[BANDWIDTH];
    },
  };
}

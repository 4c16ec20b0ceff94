// What only `agent kubelet` runs.

import type { KubeletSettings } from '../../config/kubelet/settings.js';
import { errorMessage } from '../../errors/errors.js';
import { sameContent } from '../../kube/compare.js';
import { computeQosLimits, getQosCgroups } from '../../kubelet/qos-cgroups.js';
import type { Measurement } from '../../node/measure.js';
import { hasFinished } from '../../pod-api/pod.js';
import type { Resources } from '../../runtime/config.js';
import type { AgentModule, Context } from '../context.js';

/** Keeps kubelet's folders as log collectors and a returning kubelet expect them. */
export function housekeepingModule({ layout, logs, readiness }: Context): AgentModule {
  return {
    name: 'housekeeping',
    inputs: ['pods', 'runtime'],
    async start(inputs, signal) {
      const { runHousekeeping } = await import('../../kubelet/housekeeping.js');
      const [runner, runtime] = [inputs.get('pods'), inputs.get('runtime')];
      const log = logs.for('housekeeping');
      return { done: runHousekeeping({ layout, runner, runtime, listed: readiness.ready, log }, signal) };
    },
  };
}

/** Brings the limits of `kubepods` and its classes up to date with each of the node's measurements. */
export function qosCgroupsModule({ config, logs }: Context, { cgroups }: KubeletSettings): AgentModule {
  const log = logs.for('qos-cgroups');
  const reserved = cgroups.enforcesAllocatable ? config.node.reserved : {};
  return {
    name: 'qos-cgroups',
    inputs: ['node', 'pods', 'runtime'],
    async start(inputs) {
      const { node } = inputs.get('node');
      const driver = await inputs.get('runtime').findCgroupDriver?.();
      if (!driver) throw new Error("the runtime's cgroups cannot be managed; use containerd or CRI-O");
      if (driver.name !== (cgroups.driver ?? driver.name)) {
        log.warn(`cgroupDriver has no effect: the runtime uses ${driver.name}, and Skiff follows it`);
      }
      const applied = new Map<string, Resources>();
      let problem: string | undefined;
      const apply = async (measurement: Measurement): Promise<void> => {
        const active = inputs
          .get('pods')
          .list()
          .filter(({ status }) => !hasFinished(status))
          .map(({ pod }) => pod);
        const failures: string[] = [];
        for (const [path, limits] of computeQosLimits(getQosCgroups(cgroups.root), measurement, reserved, active)) {
          if (sameContent(limits, applied.get(path))) continue;
          await driver.apply(path, limits).then(
            () => applied.set(path, limits),
            (error: unknown) => failures.push(`cannot limit the cgroup ${path}: ${errorMessage(error)}`),
          );
        }
        if (failures[0] && failures[0] !== problem) log.warn(failures[0]);
        problem = failures[0];
      };
      await apply(node.refresh());
      return { close: node.onMeasured((measurement) => void apply(measurement)), problem: () => problem };
    },
  };
}

import { fatalIfUserError } from '../../engine/outcomes.js';
import { ownCgroup } from '../../host/cgroups.js';
import { findDefaultAddress } from '../../host/machine.js';
import { UsageMeter } from '../../meta/usage.js';
import { LocalNode } from '../../node/local-node.js';
import { measure } from '../../node/measure.js';
import type { AgentModule, Context } from '../context.js';

/** What this machine is and has. It needs no control plane. */
export function nodeModule(context: Context): AgentModule {
  const { config, logs } = context;
  return {
    name: 'node',
    inputs: ['mode'],
    essential: true,
    start(inputs, signal) {
      const { profile } = inputs.get('mode');
      const cgroup = ownCgroup(config.runtime.cgroupParent);
      const rootDir = config.kubelet ? context.layout.kubelet.pods : config.rootDir;
      const usage = new UsageMeter({ runtime: () => context.peek('runtime'), cgroup, rootDir });
      const node = new LocalNode({
        name: config.node.name,
        ip: config.node.ip ?? findDefaultAddress(),
        secondaryIp: config.node.secondaryIp,
        profile,
        measure: () => measure(usage, cgroup),
        devices: Object.fromEntries(config.devices.map(({ resource, count }) => [resource, count])),
        log: logs.for('node'),
      });
      return {
        output: { node, usage },
        done: node.follow(signal),
        report: () => ({ ip: node.ip, allocatable: node.state.allocatable, pressures: node.facts().pressures }),
      };
    },
    filter: fatalIfUserError,
  };
}

import { kubeletProfile } from '../../node/kubelet-profile.js';
import type { AgentModule, Context } from '../context.js';
import { imagePolicyFor } from '../image-store.js';

export function modeModule({ config }: Context): AgentModule {
  const { name, labels, taints, maxPods, reserved, pressure } = config.node;
  return {
    name: 'mode',
    inputs: [],
    essential: true,
    start() {
      const options = { name, rootDir: config.rootDir, labels, taints, maxPods, reserved, thresholds: pressure };
      return { output: { profile: kubeletProfile(options), plugins: [], imagePolicy: imagePolicyFor(config) } };
    },
  };
}

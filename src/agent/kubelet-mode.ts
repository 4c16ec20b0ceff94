import { dirname, join } from 'node:path';
import type { KubeletSettings } from '../config/kubelet/settings.js';
import { getQosCgroups } from '../kubelet/qos-cgroups.js';
import { takeOver } from '../kubelet/takeover.js';
import type { NodeProfile } from '../node/profile.js';
import type { Context } from './context.js';
import type { Mode } from './mode.js';

const PROVIDED_IPS = 'alpha.kubernetes.io/provided-node-ip';

/** Takes kubelet's place on this machine. `plain` is the mode of an ordinary node. */
export async function kubeletMode(
  { config, layout, logs }: Context,
  kubelet: KubeletSettings,
  plain: Mode,
): Promise<Mode> {
  await takeOver({
    layout,
    manifests: config.pods.manifests,
    oomScoreAdj: kubelet.oomScoreAdj,
    log: logs.for('kubelet'),
  });
  const kubeletDir = dirname(layout.kubelet.pods);
  return {
    ...plain,
    profile: amendProfile(plain.profile, kubelet),
    setup: {
      seccompFolder: join(kubeletDir, 'seccomp'),
      seccompDefault: kubelet.seccompDefault,
      defaultSysctls: kubelet.defaultPodSysctls,
      cgroupParents: getQosCgroups(kubelet.cgroups.root),
    },
  };
}

function amendProfile(profile: NodeProfile, { providerId, externalCloud }: KubeletSettings): NodeProfile {
  const providedIps = externalCloud?.providedIps.join(',');
  const annotations = providedIps ? { [PROVIDED_IPS]: providedIps } : undefined;
  return {
    ...profile,
    annotations,
    providerId,
    keepsAddresses: externalCloud !== undefined,
    lease: { ...profile.lease, succeedsKubelet: true },
    takeOver({ metadata, spec }) {
      // A Node's provider ID can be set only once.
      const providerID = spec?.providerID ? undefined : providerId;
      const isAnnotated = !providedIps || metadata.annotations?.[PROVIDED_IPS] === providedIps;
      return isAnnotated && !providerID ? undefined : { metadata: { annotations }, spec: { providerID } };
    },
  };
}

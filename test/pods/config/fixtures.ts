import { join } from 'node:path';
import pino from 'pino';
import { defaultPolicy } from '../../../src/admission/policy.js';
import { createLayout } from '../../../src/host/layout.js';
import { NodePlugins } from '../../../src/node-plugins/node-plugins.js';
import { createPodSetups } from '../../../src/pods/config/setups.js';
import { temporaryFolder } from '../../support/folders.js';

export const node = {
  name: 'n1',
  ip: '192.0.2.1',
  labels: { disk: 'ssd', cores: '8' },
  taints: [],
  allocatable: { cpu: 2, memory: 2 ** 30, 'ephemeral-storage': 2 ** 33, pods: 3, 'example.com/gpu': 2 },
  pressures: [],
};

export const image = { id: 'sha256:1', tags: [], digests: [], sizeBytes: 0, config: {}, pinned: false };

export const permissive = { policy: { ...defaultPolicy, allowPrivileged: true, allowedUnsafeSysctls: ['net.*'] } };

let pods = 0;

/** A pod named `ns/p` whose containers are named c0, c1, … unless they say otherwise. */
export function podOf(containers = {}, { metadata, ...spec } = {}) {
  return {
    metadata: { name: 'p', namespace: 'ns', uid: `uid-${++pods}`, ...metadata },
    spec: { containers: [containers].flat().map((c, index) => ({ name: `c${index}`, image: 'app:1', ...c })), ...spec },
  };
}

export function secretOf(values) {
  return { data: Object.fromEntries(Object.entries(values).map(([k, v]) => [k, Buffer.from(v).toString('base64')])) };
}

/** A pod's view of objects that the test holds, and may replace, in `held`. An Error there is thrown. */
export function objectsOf(held = {}) {
  const read = (kind) => async (name) => {
    if (held[kind] instanceof Error) throw held[kind];
    return held[kind]?.[name];
  };
  return {
    configMap: read('configMaps'),
    secret: read('secrets'),
    claimedVolume: read('claims'),
    runtimeHandler: read('runtimeClasses'),
    async services() {
      if (held.services instanceof Error) throw held.services;
      return held.services ?? [];
    },
    token: (request) => held.token(request),
    close() {},
  };
}

/** The setup of one pod on a root folder of its own, or on an earlier bench's `root`, as a later agent would see it. */
export function benchOf(t, pod, held = {}, { root = join(temporaryFolder(), 'a root, odd'), ...options } = {}) {
  const layout = createLayout(root);
  const events = [];
  const setups = createPodSetups({
    layout,
    node: () => node,
    plugins: [],
    policy: defaultPolicy,
    clusterDns: [],
    clusterDomain: 'cluster.local',
    devices: [],
    nodePlugins: new NodePlugins({ folders: layout.kubelet }),
    log: pino({ enabled: false }),
    ...options,
  });
  const setup = setups.for(pod, objectsOf(held), (event) => events.push(event));
  t.teardown(() => setup.remove().then(() => setups.close()));
  const podIPs = ['10.0.0.5'];
  const sync = (current = pod) => setup.syncVolumes(current, podIPs);
  async function config(launch = {}, container = pod.spec.containers[0]) {
    await sync();
    return setup.containerConfig(pod, container, { attempt: 0, image, podIPs, ownNetwork: true, ...launch });
  }
  const mountAt = async (path, launch) => (await config(launch)).mounts.find((mount) => mount.containerPath === path);
  return { root, layout, events, setups, setup, sync, config, mountAt };
}

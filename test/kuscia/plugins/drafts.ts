import { loadIdentity } from '../../../src/kuscia/identity.js';
import { temporaryFolder } from '../../support/folders.js';
import { newKeyData } from '../../support/kuscia.js';

export async function newIdentity() {
  const keyData = { text: await newKeyData(), origin: 'domainKeyData' };
  return loadIdentity({
    domainId: 'alice',
    certsFolder: temporaryFolder(),
    keyData,
    mayMakeKey: false,
    protocol: 'MTLS',
  });
}

/** What a plugin is given for a pod's first container. */
export function draftsOf(pod, configMaps = [], image = {}) {
  const [container] = pod.spec.containers;
  const scratch = temporaryFolder();
  const events = [];
  const context: any = {
    pod,
    node: { allocatable: { cpu: 7.5, memory: 10 * 2 ** 30 } },
    objects: { configMap: async (name) => configMaps.find(({ metadata }) => metadata.name === name) },
    record: (event) => events.push(event),
  };
  const draft: any = {
    container,
    image: { id: 'sha256:aa', digests: [], config: {}, ...image },
    podIPs: ['10.88.0.5', 'fd00::5'],
    env: new Map(container.env.map(({ name, value }) => [name, value])),
    mounts: [],
    scratchFolder: () => scratch,
  };
  const forwarded: any = {
    pod: structuredClone(pod),
    configMaps: new Map(configMaps.map((each) => [each.metadata.name, structuredClone(each)])),
    secrets: new Map(),
  };
  return { context, draft, forwarded, events };
}

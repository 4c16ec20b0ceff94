// A lite domain's view of its master: a plain-HTTP gateway that cuts idle watches, and exactly Kuscia's rights.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { apiPath } from '../../src/kube/paths.js';
import type { ControlPlane } from './control-plane.js';
import { startGateway } from './gateway.js';
import { busyboxImage } from './images.js';
import { findProgram } from './programs.js';
import { waitFor } from './wait.js';

const RBAC = 'rbac.authorization.k8s.io';
const IDLE_MS = 1500;

const rule = (group, resources, verbs) => ({
  apiGroups: [group],
  resources: resources.split(' '),
  verbs: verbs.split(' '),
});

const RULES = {
  ClusterRole: [
    rule('', 'nodes', 'create get patch update delete'),
    rule('', 'nodes/status', 'patch update'),
    rule('', 'events', 'create patch update'),
    rule('coordination.k8s.io', 'leases', 'create delete get patch update'),
  ],
  Role: [
    rule('', 'pods', 'create delete update get list watch patch'),
    rule('', 'pods/status', 'patch update'),
    rule('', 'pods/eviction', 'create'),
    rule('', 'secrets endpoints namespaces', 'get list watch'),
    rule('', 'configmaps services', 'get list watch update patch'),
    rule('', 'events', 'get list create patch update'),
    rule('events.k8s.io', 'events', 'get list create patch update'),
    rule('kuscia.secretflow', '*', 'get list watch create delete patch update'),
  ],
};

export async function startLiteDomain(plane: ControlPlane, name: string) {
  await plane.namespace(name);
  await plane.client.create(apiPath('v1', 'configmaps', name), { metadata: { name: 'domain-config' } });
  for (const [kind, rules] of Object.entries(RULES)) {
    const path = (suffix) => apiPath(`${RBAC}/v1`, kind.toLowerCase() + suffix, kind === 'Role' ? name : undefined);
    await plane.client.create(path('s'), { metadata: { name }, rules });
    const binding = { roleRef: { apiGroup: RBAC, kind, name }, subjects: [{ apiGroup: RBAC, kind: 'User', name }] };
    await plane.client.create(path('bindings'), { metadata: { name }, ...binding });
  }
  const user = plane.user(name);
  await waitFor('both bindings', async () => {
    await user.client.find(apiPath('v1', 'nodes', undefined, name));
    return user.client.get(apiPath('v1', 'pods', name));
  });
  const gateway = await startGateway(user);
  const domain = { gateway, cuts: 0 };
  gateway.intercept = ({ query }, response) => {
    if (!query.has('watch')) return;
    response.setTimeout(IDLE_MS, () => {
      domain.cuts++;
      response.destroy();
    });
  };
  return domain;
}

/** Busybox, and this machine's `openssl` with its libraries. */
export function engineImage() {
  const openssl = findProgram('openssl');
  const libraries = execFileSync('ldd', [openssl], { encoding: 'utf8' }).match(/\/\S+(?= \()/g);
  const file = (path, from) => ({ path, content: readFileSync(from), mode: 0o755 });
  return busyboxImage({ Env: ['PATH=/bin', 'LD_LIBRARY_PATH=/lib', 'OPENSSL_CONF=/dev/null'] }, [
    file('bin/openssl', openssl),
    // The loader's path is fixed in the program.
    ...libraries.map((path) => file(path.includes('/ld-') ? path.slice(1) : path.replace(/.*\//, 'lib/'), path)),
  ]);
}

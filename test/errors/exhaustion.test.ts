// A read that fails for lack of descriptors says nothing about the file, so nothing may be concluded from it.
import { join } from 'node:path';
import { createAuthority } from '../support/certificates.js';
import { temporaryFolder } from '../support/folders.js';
import { withFewDescriptors } from '../support/shortage.js';
import { suite } from '../support/suite.js';

const test = suite('openssl');
const POD = 'apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: c, image: app}]}\n';
const folder = temporaryFolder({ 'pod.yaml': POD, file: '{}' });
const [FOLDER, FILE] = [folder, join(folder, 'file')].map((path) => JSON.stringify(path));

const PINNED = `{ metadata: { annotations: { 'kuscia.secretflow/image-id': 'sha256:${'a'.repeat(64)}' } }, spec: { containers: [{}] } }`;

for (const [what, module, call] of [
  ["the machine's identity", 'host/machine', 'readMachineIdentity()'],
  ['the number of processors', 'host/machine', 'countProcessors()'],
  ['the speed of the link', 'kuscia/node/resources', 'createResourceCalculator({}, {})'],
  ["the kernel's settings", 'kuscia/node/conditions', 'computeKernelCondition()'],
  ["a builtin image's root", 'runtime/process/plan/machine-root', `machineRoot({ root: ${FOLDER}, given: [] }, [])`],
  ['a seccomp profile', 'runtime/process/seccomp/profiles', `seccompFilter({ file: ${FILE} })`],
  [
    "a container's limits",
    'runtime/cgroup-limits',
    `applyResources({ version: 2, folders: { memory: ${FOLDER} } }, { memoryLimitBytes: 2 ** 30 })`,
  ],
  [
    'a pinned image',
    'kuscia/plugins/image-security',
    `imageSecurity(${FOLDER}).amendContainer({ container: {}, image: { digests: [] } }, { pod: ${PINNED} })`,
  ],
  ["the node's registry login", 'images/registry/node-login', `findNodeLogin({ registry: 'r' }, {}, { warn() {} })`],
  ['a kubeconfig', 'kube/kubeconfig', `loadKubeconfig(${FILE})`],
  ['a credential', 'kube/credentials', `readCredentialFile(${FILE}, 'the token')`],
  ['an audit configuration', 'deploy/audit/policy', `readPolicy(${FILE})`],
  ['the CRI socket', 'net/private-socket', `listenPrivately(${FOLDER} + '/cri.sock')`],
]) {
  test(`a shortage is known as one when it keeps away ${what}`, async (t) => {
    const printed = await withFewDescriptors(`
      import { isResourceExhausted } from 'src/errors/exhaustion.js';
      import * as module from 'src/${module}.js';
      exhaust();
      const attempt = async () => module.${call};
      stdout.write(await attempt().then(() => 'it gave an answer', (error) => isResourceExhausted(error) ? 'shortage' : String(error)));`);
    t.is(printed, 'shortage');
  });
}

/** What `attempt` gives once a shortage that met its first call is over. */
const afterShortage = (setUp: string, attempt: string) =>
  withFewDescriptors(`
    ${setUp};
    const attempt = async () => ${attempt};
    exhaust();
    await attempt().catch(() => {});
    release();
    stdout.write(String(await attempt()));`);

test('a manifest is read after a shortage, though it has not changed since', async (t) => {
  const setUp = `import { Catalog } from 'src/sources/manifests/catalog.js'; const catalog = new Catalog(${FOLDER})`;
  t.is(
    await afterShortage(setUp, `catalog.update(new Map([['pod.yaml', '1']]), {}).then((it) => it.objects.size)`),
    '1',
  );
});

test('a serving certificate is read after a shortage, though it has not changed since', async (t) => {
  const { certFile, keyFile, cert } = createAuthority();
  const paths = JSON.stringify({ clientCaFile: certFile, certFile, keyFile });
  const setUp = `import { TlsFiles } from 'src/server/kubelet/tls-files.js'; const files = new TlsFiles(${paths})`;
  t.is(await afterShortage(setUp, 'files.readIfChanged()?.cert'), cert.trimEnd());
});

test('the containerd runtime opens after a shortage', async (t) => {
  const options = `{ endpoint: ${FOLDER} + '/none.sock', layout: { state: ${FOLDER} }, log: { warn() {} } }`;
  const setUp = `import { ContainerdRuntime } from 'src/runtime/containerd/runtime.js'`;
  t.is(
    await afterShortage(
      setUp,
      `Promise.resolve().then(() => new ContainerdRuntime(${options})).then((it) => it.close().then(() => it.name))`,
    ),
    'containerd',
  );
});

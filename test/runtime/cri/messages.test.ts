import test from 'ava';
import fc from 'fast-check';
import { loadDefinitions } from '../../../src/net/protos.js';
import { fromContainerConfig, toContainerConfig } from '../../../src/runtime/cri/messages/container.js';
import { fromAuth } from '../../../src/runtime/cri/messages/image.js';
import { fromSandboxConfig, toSandboxConfig } from '../../../src/runtime/cri/messages/sandbox.js';
import { fromNanoseconds, toNanoseconds } from '../../../src/runtime/cri/wire.js';
import { containerConfig, sandboxConfig } from '../../support/runtime-configs.js';

const definitions: Record<string, any> = loadDefinitions('cri.proto');
const overTheWire = (name: string, message: object) => {
  const { serialize, deserialize } = definitions[`runtime.v1.${name}`];
  return deserialize(serialize(message));
};

const runs = { seed: 4, numRuns: 100 };
const text = fc.string({ unit: 'grapheme', maxLength: 5 });
const word = fc.string({ minLength: 1, maxLength: 5 });
const texts = fc.array(text, { maxLength: 3 });
const table = fc.dictionary(fc.stringMatching(/^[a-z./]{1,5}$/), text, { maxKeys: 3, noNullPrototype: true });
const id = fc.nat({ max: 70_000 });
const flag = fc.boolean();
const oneOf = fc.constantFrom;
const some = <T>(item: fc.Arbitrary<T>) => fc.array(item, { maxLength: 3 });
const shape = (required: object, optional: object = {}): fc.Arbitrary<any> =>
  fc.record({ ...required, ...optional }, { requiredKeys: Object.keys(required) as never[], noNullPrototype: true });

test("a sandbox's configuration crosses the wire unchanged", (t) => {
  const ports = shape({ protocol: oneOf('TCP', 'UDP', 'SCTP'), containerPort: id, hostPort: id }, { hostIP: word });
  const configs = shape(
    {
      pod: shape({ name: word, namespace: text, uid: text }),
      attempt: id,
      hostname: text,
      logDirectory: text,
      portMappings: some(ports),
      labels: table,
      annotations: table,
      namespaces: shape({
        network: oneOf('pod', 'node'),
        ipc: oneOf('pod', 'node'),
        pid: oneOf('pod', 'container', 'node'),
      }),
      sysctls: table,
      privileged: flag,
    },
    { dns: shape({ servers: texts, searches: texts, options: texts }), cgroupParent: word },
  );
  fc.assert(
    fc.property(configs, (config) => {
      t.deepEqual(fromSandboxConfig(overTheWire('PodSandboxConfig', toSandboxConfig(config))), config);
    }),
    runs,
  );
});

test("a container's configuration crosses the wire unchanged", (t) => {
  const size = fc.integer({ min: 1, max: 2 ** 50 });
  const paths = { hostPath: text, containerPath: text };
  const mounts = fc.oneof(
    shape({ ...paths, readOnly: flag }, { propagation: oneOf('hostToContainer', 'bidirectional') }),
    shape({ ...paths, readOnly: oneOf(true), recursiveReadOnly: oneOf(true) }),
  );
  const names = some(oneOf('ALL', 'NET_RAW'));
  const security = shape(
    {
      user: fc.oneof(oneOf(0), id, word),
      privileged: flag,
      supplementalGroups: some(id),
      capabilities: shape({ add: names, drop: names }),
      noNewPrivileges: flag,
      readOnlyRoot: flag,
      seccomp: oneOf<unknown>('unconfined', 'runtimeDefault', { file: '/a b.json' }),
      maskedPaths: texts,
      readOnlyPaths: texts,
    },
    {
      group: fc.oneof(oneOf(0), id),
      strictGroups: oneOf(true),
      appArmor: oneOf<unknown>('unconfined', 'runtimeDefault', { profile: 'a b' }),
    },
  );
  const limits = {
    cpuShares: size,
    cpuQuotaUs: oneOf(-1, 5000),
    cpuPeriodUs: size,
    cpusetCpus: word,
    cpusetMems: word,
  };
  const changes = shape(
    {
      name: word,
      attempt: id,
      imageName: word,
      command: texts,
      args: texts,
      workingDir: text,
      logPath: text,
      labels: table,
      annotations: table,
      stdin: flag,
      stdinOnce: flag,
      tty: flag,
      security,
      env: some(shape({ name: text, value: text })),
      mounts: some(mounts),
      devices: some(shape({ ...paths, permissions: text })),
      pidNamespace: oneOf<unknown>('pod', 'container', 'node', { target: 'abc' }),
      resources: shape(
        {},
        { ...limits, memoryLimitBytes: size, memorySwapLimitBytes: size, oomScoreAdj: oneOf(-997, 1000) },
      ),
    },
    { stopSignal: oneOf('SIGQUIT', 'SIGRTMIN+3', 'SIGRTMAX-1'), cdiDevices: fc.array(fc.string(), { minLength: 1 }) },
  );
  fc.assert(
    fc.property(changes, (change) => {
      const config = containerConfig('sha256:1', change);
      t.deepEqual(
        fromContainerConfig(overTheWire('ContainerConfig', toContainerConfig(config, sandboxConfig()))),
        config,
      );
    }),
    runs,
  );
});

test('a time crosses the wire unchanged', (t) => {
  fc.assert(
    fc.property(fc.integer({ min: 0, max: Date.UTC(2100, 0) }), (ms) => {
      t.is(fromNanoseconds(overTheWire('Container', { createdAt: toNanoseconds(ms) }).createdAt), ms);
    }),
    runs,
  );
});

const readContainer = (fields: object) =>
  fromContainerConfig(overTheWire('ContainerConfig', { metadata: { name: 'a' }, image: { image: 'b' }, ...fields }));
const secured = (securityContext: object) => ({ linux: { securityContext } });

test('what cannot be honoured is refused, not dropped', (t) => {
  const refusals: [object, RegExp][] = [
    [{ metadata: null }, /metadata/],
    [{ mounts: [{ containerPath: '/m', image: { image: 'x' } }] }, /\/m is an image volume/],
    [{ mounts: [{ uidMappings: [{ length: 1 }] }] }, /user IDs/],
    [{ mounts: [{ recursiveReadOnly: true }] }, /recursively/],
    [{ mounts: [{ recursiveReadOnly: true, readonly: true, propagation: 2 }] }, /recursively/],
    [secured({ runAsGroup: { value: 0 } }), /without a user/],
    [secured({ apparmor: { profileType: 'Localhost' } }), /AppArmor/],
    [secured({ capabilities: { addAmbientCapabilities: ['KILL'] } }), /ambient/],
    [secured({ namespaceOptions: { usernsOptions: { mode: 'POD' } } }), /user namespace/],
    [secured({ seccompProfilePath: '/no/prefix' }), /localhost\/PATH/],
  ];
  for (const [fields, message] of refusals) t.throws(() => readContainer(fields), { code: 'Invalid', message });
});

test("older clients' spellings are understood", (t) => {
  const seccomp = (seccompProfilePath: string) => readContainer(secured({ seccompProfilePath })).security.seccomp;
  t.deepEqual(['', 'docker/default', 'localhost//p.json'].map(seccomp), [
    'unconfined',
    'runtimeDefault',
    { file: '/p.json' },
  ]);
  const login = (auth: object) => fromAuth(overTheWire('AuthConfig', auth));
  t.deepEqual(login({ auth: btoa('me:pass:word') }), { username: 'me', password: 'pass:word' });
  t.is(login({}), undefined);
});

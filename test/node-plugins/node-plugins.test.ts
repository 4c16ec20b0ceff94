import { existsSync, lstatSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import test, { type ExecutionContext } from 'ava';
import fc from 'fast-check';
import pino from 'pino';
import { checkPermissions, defaultPolicy, strictPolicy } from '../../src/admission/policy.js';
import { createLayout } from '../../src/host/layout.js';
import { readCheckpoint, writeCheckpoint } from '../../src/node-plugins/devices/checkpoint.js';
import { replaceHeaders } from '../../src/node-plugins/devices/fixed-headers.js';
import { NfsVolumes } from '../../src/node-plugins/nfs.js';
import { NodePlugins } from '../../src/node-plugins/node-plugins.js';
import { benchOf } from '../pods/config/fixtures.js';
import { podWith } from '../pods/volumes/fixtures.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';

async function open(t: ExecutionContext, root = temporaryFolder(), more = {}) {
  const offered: object[] = [];
  const plugins = new NodePlugins({
    folders: createLayout(root).kubelet,
    node: { name: 'n', setPluginResources: (resources) => offered.push(resources), onMeasured: () => () => {} },
    configuredResources: [],
    log: pino({ enabled: false }),
    ...more,
  } as any);
  t.teardown(() => plugins.close());
  await plugins.open();
  return { plugins, offered };
}

const checkpointOf = (Data: object) => ({
  'var/kubelet/device-plugins/kubelet_internal_checkpoint': JSON.stringify({ Data }),
});

test.serial('a node without plugins listens, under a root of any length, and loads no gRPC', async (t) => {
  const { plugins } = await open(t, join(temporaryFolder(), 'long, odd '.repeat(12)));
  t.is(plugins.problem, undefined);
  t.is(lstatSync(join(plugins.folders.devicePlugins, 'kubelet.sock')).mode, 0o140600);
  await plugins.releaseVolumes('uid');
  await plugins.releaseUnusedVolumes();
  t.deepEqual(
    Object.keys(createRequire(import.meta.url).cache).filter((path) => /grpc|protobuf/.test(path)),
    [],
  );
});

test("another's folder is left alone while it listens there", async (t) => {
  const root = temporaryFolder({ 'var/kubelet/pods/uid/volumes/kubernetes.io~nfs/v/file': '' });
  await open(t, root);
  const { plugins } = await open(t, root);
  t.regex(plugins.problem ?? '', /another program listens there; choose another node.kubeletDir/);
  t.deepEqual(plugins.listVolumeUsers(), []);
  await plugins.releaseVolumes('uid');
  plugins.close();
  t.true(existsSync(join(plugins.folders.pods, 'uid/volumes/kubernetes.io~nfs/v/file')));
  t.true(existsSync(join(plugins.folders.devicePlugins, 'kubelet.sock')));
});

test('recorded devices count as capacity before their plugin is back, held ones too', async (t) => {
  const entry = {
    PodUID: 'u',
    ContainerName: 'c',
    ResourceName: 'a.io/gpu',
    DeviceIDs: { 0: ['x'], 1: ['z'] },
    AllocResp: null,
  };
  const RegisteredDevices = { 'a.io/gpu': ['x', 'y'], 'a.io/none': null, memory: ['m'] };
  const { offered } = await open(t, temporaryFolder(checkpointOf({ PodDeviceEntries: [entry], RegisteredDevices })));
  t.deepEqual(offered, [
    { capacity: { 'a.io/gpu': 3, 'a.io/none': 0 }, allocatable: { 'a.io/gpu': 0, 'a.io/none': 0 } },
  ]);
});

test('a damaged checkpoint stops nothing', async (t) => {
  const root = temporaryFolder();
  writeFiles(root, { 'var/kubelet/device-plugins/kubelet_internal_checkpoint': '{"Data":' });
  const { plugins, offered } = await open(t, root);
  t.is(plugins.problem, undefined);
  t.deepEqual(offered, [{ capacity: {}, allocatable: {} }]);
});

test('a checkpoint reads back as it was written', (t) => {
  const path = join(temporaryFolder(), 'checkpoint');
  const ids = fc.uniqueArray(fc.string({ unit: 'grapheme' }));
  const resource = fc.string().map((name) => `a.io/${name}`);
  const response = fc.uint8Array().map((bytes) => Buffer.from(bytes));
  const allocation = fc.record(
    { podUid: fc.uuid(), container: fc.string(), resource, ids, response },
    { noNullPrototype: true },
  );
  const property = fc.property(fc.array(allocation), fc.array(fc.tuple(resource, ids)), (allocations, entries) => {
    const checkpoint = { allocations, devices: new Map(entries) };
    writeCheckpoint(path, checkpoint);
    t.deepEqual(readCheckpoint(path), checkpoint);
    t.is(typeof JSON.parse(readFileSync(path, 'utf8')).Checksum, 'number');
  });
  fc.assert(property, { seed: 1, numRuns: 20 });
});

test("an NFS volume's text cannot make mount do anything else", async (t) => {
  const nfs = new NfsVolumes(createLayout(temporaryFolder()).kubelet);
  const request = { podUid: 'u', name: 'v', server: 'files.invalid', path: '/a', readOnly: false, mountOptions: [] };
  const cases: [object, RegExp][] = [
    [{ server: '--bind' }, /not a host name/],
    [{ server: '/tmp/x' }, /not a host name/],
    [{ path: 'a' }, /not absolute/],
    [{ mountOptions: ['hard,rbind'] }, /"rbind" is not one of NFS/],
    [{ mountOptions: ['X-mount.subdir=a'] }, /is not one of NFS/],
  ];
  // Should a check let one through, nothing is mounted even so.
  for (const [changes, message] of cases)
    await t.throwsAsync(
      nfs.mount({ ...request, ...changes }, () => {}, AbortSignal.abort()),
      { message },
    );
});

test("a strict policy forbids CSI, NFS and image volumes, a claim's too", async (t) => {
  const policy = strictPolicy([]);
  for (const type of ['csi', 'nfs', 'image']) {
    const message = new RegExp(`has type ${type}, which this node's policy forbids.*allowedVolumePlugins`);
    checkPermissions(podWith({ [type]: {} }), defaultPolicy);
    t.throws(() => checkPermissions(podWith({ [type]: {} }), policy), { message });
    const claims = { c: { metadata: { name: 'pv' }, spec: { [type]: {} } } };
    const bench = benchOf(t, podWith({ persistentVolumeClaim: { claimName: 'c' } }), { claims }, { policy });
    await t.throwsAsync(bench.sync(), { message });
  }
});

test("a PersistentVolume's name cannot lead out of its pod's folder", async (t) => {
  const claims = { c: { metadata: { name: '../../x' }, spec: { csi: { driver: 'd', volumeHandle: 'h' } } } };
  const bench = benchOf(t, podWith({ persistentVolumeClaim: { claimName: 'c' } }), { claims });
  await t.throwsAsync(bench.sync(), { message: /is not a volume's name/ });
});

test('a volume whose driver is gone holds its pod, unless the agent is stopping all pods', async (t) => {
  const record = 'var/kubelet/pods/uid/volumes/kubernetes.io~csi/v/vol_data.json';
  const root = temporaryFolder({ [record]: '{"driverName":"d","volumeHandle":"h"}' });
  let isDraining = false;
  const { plugins } = await open(t, root, { isDraining: () => isDraining });
  await t.throwsAsync(plugins.releaseVolumes('uid'), { message: /driver name d not found/ });
  isDraining = true;
  await plugins.releaseVolumes('uid');
  t.true(existsSync(join(root, record)));
});

test("a caller's headers are replaced and its other frames kept, however its bytes arrive", async (t) => {
  const frame = (type: number, flags: number, payload: Buffer) =>
    Buffer.concat([Buffer.from([0, 0, payload.length, type, flags, 0, 0, 0, 1]), payload]);
  const preface = Buffer.from('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n');
  const [settings, data] = [frame(4, 0, Buffer.alloc(0)), frame(0, 1, Buffer.from('message'))];
  const sent = Buffer.concat([
    preface,
    settings,
    frame(1, 0x28, Buffer.from('some')),
    frame(9, 4, Buffer.from('more')),
    data,
  ]);
  const pass = async (chunks: Buffer[]) => Readable.from(replaceHeaders(Readable.from(chunks), '/a/B')).toArray();

  const whole = await pass([sent]);
  t.deepEqual(whole.toSpliced(2, 1), [preface, settings, data]);
  t.deepEqual(whole[2], frame(1, 4, whole[2].subarray(9)));
  t.true(whole[2].includes('\x05:path\x04/a/B'));
  t.deepEqual(await pass([...sent].map((byte) => Buffer.from([byte]))), whole);
  await t.throwsAsync(pass([preface, Buffer.alloc(9, 255)]), { message: /too large/ });
});

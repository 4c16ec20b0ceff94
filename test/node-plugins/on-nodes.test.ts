// Device plugins, CSI, and NFS and image volumes. What kubelet can do too is also run on kubelet.
import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { status as grpc } from '@grpc/grpc-js';
import type { ExecutionContext } from 'ava';
import { sha256 } from '../../src/host/sha256.js';
import { apiPath } from '../../src/kube/paths.js';
import { containerdNeeds } from '../support/containerd.js';
import { type ControlPlane, startControlPlane } from '../support/control-plane.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { FakeCsiDriver, FakeDevicePlugin } from '../support/node-plugins.js';
import { firstStatus, isFinished, isReady, podScene, serve, sh } from '../support/pods.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';
import { IMAGE, MODEL_IMAGE, startAgentNode, startKubeletNode, type TestNode } from './nodes.js';

const test = suite(...containerdNeeds, ...controlPlane, 'kube-controller-manager', 'kubelet');

const AGENTS = ['process', 'containerd'] as const;
const NODES = [...AGENTS, 'kubelet'];
const SLOWLY = { everyMs: 200 };

let cluster: ControlPlane;
const nodes: Record<string, TestNode> = {};

test.before(async () => {
  cluster = await startControlPlane({
    controllers: ['attachdetach', 'ephemeral-volume'],
    apiServerArgs: ['--feature-gates=ImageVolume=true'],
  });
  const starting = [...AGENTS.map((runtime) => startAgentNode(cluster, runtime)), startKubeletNode(cluster)];
  for (const node of await Promise.all(starting)) nodes[node.name] = node;
});

test.after.always(async () => {
  await Promise.all(Object.values(nodes).map((node) => node.close()));
  await cluster?.close();
});

const storagePath = (resource: string, ...names: string[]) =>
  apiPath('storage.k8s.io/v1', resource, undefined, ...names);
const healthy = (...ids: string[]) => Object.fromEntries(ids.map((id) => [id, 'Healthy']));
const never = () => new Promise(() => {});
const failWith = (code: number, message: string) => () => Promise.reject(Object.assign(new Error(message), { code }));
const mounting = (more = {}) => ({ volumeMounts: [{ name: 'v', mountPath: '/v', ...more }] });
/** A container whose output is its termination message. */
const telling = (script: string, more?: object) => sh(`{ ${script}; } >/dev/termination-log 2>&1`, more);

let benches = 0;

/** A namespace on one node, and names that no other test has. */
async function benchOn(t: ExecutionContext, nodeName: string) {
  const node = nodes[nodeName];
  const { client } = cluster;
  const id = `t${++benches}`;
  const scene = await podScene({ cluster, nodeName, root: '', image: IMAGE });
  const readNode = () => client.get<any>(apiPath('v1', 'nodes', undefined, nodeName));
  const readPod = (name: string) => client.find<any>(scene.path('pods', name));
  t.teardown(() => t.passed || t.log(node.output().slice(-3000)));

  const until = (name: string, holds: (pod: any) => unknown) =>
    waitFor(
      `pod ${name} on ${nodeName}: ${String(holds)}`,
      async () => {
        const pod = await readPod(name);
        if (!holds(pod)) throw new Error(JSON.stringify(pod.status));
        return pod;
      },
      SLOWLY,
    );
  const start = (name: string, container: object, { initContainers, ...spec }: any = {}) =>
    scene.create('pods', name, {
      spec: {
        nodeName,
        hostNetwork: true,
        restartPolicy: 'Never',
        containers: [{ name: 'c', image: IMAGE, ...container }],
        initContainers: initContainers?.map((init) => ({ name: 'init', image: IMAGE, ...init })),
        ...spec,
      },
    }) as Promise<any>;
  /** Does the binder's part, which may take it 15 s. */
  const bind = async (name: string) => {
    const path = scene.path('persistentvolumeclaims', name);
    const { uid, namespace } = (await waitFor('the claim', () => client.find<any>(path), SLOWLY)).metadata;
    const claimRef = { namespace, name, uid };
    await client.patch(apiPath('v1', 'persistentvolumes', undefined, id), 'merge', { spec: { claimRef } });
    await client.patch(`${path}/status`, 'merge', { status: { phase: 'Bound' } });
  };
  const messageOf = async (name: string) => firstStatus(await until(name, isFinished)).state.terminated.message?.trim();

  return {
    ...scene,
    id,
    node,
    readNode,
    start,
    until,
    bind,
    messageOf,
    run: (name: string, container: object, spec?: object) => start(name, container, spec).then(() => messageOf(name)),
    untilHeld: (name: string, reason: RegExp) =>
      until(name, (pod) => reason.test(firstStatus(pod)?.state.waiting?.message)),
    async remove(name: string, gracePeriodSeconds?: number) {
      await client.delete(scene.path('pods', name), { gracePeriodSeconds });
      await waitFor(`pod ${name} to go`, async () => !(await readPod(name)), SLOWLY);
    },
    /** The node's capacity and allocatable amount. */
    untilOffered: ({ resource }: FakeDevicePlugin, ...amounts: number[]) =>
      waitForValue(
        () => readNode().then(({ status }) => [status.capacity[resource], status.allocatable[resource]].map(Number)),
        amounts,
        SLOWLY,
      ),
    devicePlugin(health: Record<string, string>) {
      const plugin = new FakeDevicePlugin(node.kubeletDir, id, health);
      t.teardown(() => plugin.stop());
      return plugin;
    },
    /** It has a CSIDriver object, and has registered. */
    async csiDriver(spec: object, settings: Partial<FakeCsiDriver> = {}) {
      const driver = Object.assign(new FakeCsiDriver(node.kubeletDir, `${id}.example.com`), settings);
      t.teardown(() => driver.stop());
      await client.create(storagePath('csidrivers'), { metadata: { name: driver.name }, spec });
      await driver.start();
      await waitFor('the driver to register', () => driver.requests('NotifyRegistrationStatus')[0]?.pluginRegistered);
      return driver;
    },
    /** Makes a PersistentVolume, and gives the spec of a claim for it. */
    async volume(source: object) {
      const common = { storageClassName: id, accessModes: ['ReadWriteOnce'] };
      const spec = { ...common, capacity: { storage: '1Gi' }, ...source };
      await client.create(apiPath('v1', 'persistentvolumes'), { metadata: { name: id }, spec });
      return { ...common, volumeName: id, resources: { requests: { storage: '1Gi' } } };
    },
    /** Makes a bound claim, and gives the pod's volumes for it. */
    async claim(spec: object, name = 'data') {
      await scene.create('persistentvolumeclaims', name, { spec });
      await bind(name);
      return [{ name: 'v', persistentVolumeClaim: { claimName: name } }];
    },
  };
}

const asking = ({ resource }: FakeDevicePlugin, count: number) => ({ resources: { limits: { [resource]: count } } });
const inline = { attachRequired: false, volumeLifecycleModes: ['Ephemeral'] };

/** Does the external attacher's part. */
async function attach(driver: FakeCsiDriver, handle: string, nodeName: string): Promise<void> {
  const path = storagePath('volumeattachments', `csi-${sha256(handle + driver.name + nodeName)}`, 'status');
  const status = { attached: true, attachmentMetadata: { device: '/dev/xvdf' } };
  await waitFor('the VolumeAttachment', () => cluster.client.patch(path, 'merge', { status }), SLOWLY);
}

test.serial('devices and mounts outlive the node, and what a deleted pod left is released afterwards', async (t) => {
  const tryOn = async (name: string) => {
    const bench = await benchOn(t, name);
    const plugin = await bench.devicePlugin(healthy('a', 'b', 'c')).start();
    const driver = await bench.csiDriver({ attachRequired: false });
    const volumes = await bench.claim(await bench.volume({ csi: { driver: driver.name, volumeHandle: 'h' } }));
    await bench.untilOffered(plugin, 3, 3);
    await bench.start('holder', serve(':', asking(plugin, 2)));
    await bench.start('writer', serve('echo kept >/v/file', mounting()), { volumes });
    const before = await bench.until('holder', isReady);
    await waitFor('the file', () => existsSync(join(driver.data, 'h/file')));

    await bench.node.kill();
    await bench.remove('writer', 0);
    plugin.stop();
    await bench.node.start();
    plugin.setHealth(healthy('0'));
    await waitFor('the plugin to register again', () => plugin.start(), SLOWLY);
    await bench.untilOffered(plugin, 4, 4);

    t.is(await bench.run('next', telling('echo $DEVICES', asking(plugin, 2))), '0,a', name);
    t.is(firstStatus(await bench.until('holder', isReady)).containerID, firstStatus(before).containerID, name);
    await waitForValue(() => [...new Set(driver.steps())], ['Stage', 'Publish', 'Unpublish', 'Unstage']);
    t.is(readFileSync(join(driver.data, 'h/file'), 'utf8'), 'kept\n', name);
  };
  await Promise.all(NODES.map(tryOn));
});

for (const name of NODES) {
  for (const way of ['call', 'socket'] as const) {
    test(`${name}: a device plugin that registers by a ${way} gives the node resources, and containers devices`, async (t) => {
      const bench = await benchOn(t, name);
      const plugin = await bench.devicePlugin({ ...healthy('a', 'b', 'c'), d: 'Unhealthy' }).start(way);
      await bench.untilOffered(plugin, 4, 3);

      const script =
        'echo $DEVICES $(cat /driver/version) $(head -c 3 /dev/fake | wc -c); touch /driver/x 2>&- || echo ro';
      const initContainers = [sh('true', asking(plugin, 1))];
      t.is(await bench.run('p', telling(script, asking(plugin, 2)), { initContainers }), 'b,c 1.2 3\nro');
      t.like(plugin.requests('GetPreferredAllocation')[1], { containers: [{ mustInclude: ['c'], size: 2 }] });
      t.deepEqual(
        plugin.requests('PreStartContainer').map(({ ids }) => ids.sort()),
        [['c'], ['b', 'c']],
      );

      plugin.setHealth(healthy('d'));
      await bench.untilOffered(plugin, 4, 4);
      t.is(await bench.run('all', telling('echo $DEVICES', asking(plugin, 4))), 'a,b,c,d');
      plugin.stop();
      await bench.untilOffered(plugin, 4, 0);
    });
  }

  test(`${name}: a driver is in the CSINode for as long as its socket is there`, async (t) => {
    const bench = await benchOn(t, name);
    const key = `${bench.id}.example.com/zone`;
    const info = { nodeId: 'i-42', maxVolumesPerNode: 7, accessibleTopology: { segments: { [key]: 'north' } } };
    const driver = await bench.csiDriver({}, { info });
    const readEntry = async () =>
      (await cluster.client.get<any>(storagePath('csinodes', name))).spec.drivers?.find(
        (it) => it.name === driver.name,
      );

    t.deepEqual(await readEntry(), {
      name: driver.name,
      nodeID: 'i-42',
      topologyKeys: [key],
      allocatable: { count: 7 },
    });
    const { labels, annotations } = (await bench.readNode()).metadata;
    t.is(labels[key], 'north');
    t.is(JSON.parse(annotations['csi.volume.kubernetes.io/nodeid'])[driver.name], 'i-42');
    driver.stop();
    await waitForValue(readEntry, undefined, SLOWLY);
  });

  test(`${name}: a volume is attached, staged once, published for each pod, and released whole`, async (t) => {
    const bench = await benchOn(t, name);
    const { namespace, id, node } = bench;
    await bench.create('serviceaccounts', 'app', {});
    for (const step of ['stage', 'publish'])
      await bench.create('secrets', step, { stringData: { key: `for ${step}` } });
    const driver = await bench.csiDriver({ podInfoOnMount: true, tokenRequests: [{ audience: 'vault' }] });
    writeFiles(driver.data, { 'h/old': 'data' });
    const csi = {
      driver: driver.name,
      volumeHandle: 'h',
      fsType: 'ext4',
      volumeAttributes: { tier: 'gold' },
      nodeStageSecretRef: { namespace, name: 'stage' },
      nodePublishSecretRef: { namespace, name: 'publish' },
    };
    const volumes = await bench.claim(await bench.volume({ csi, mountOptions: ['noatime'] }));
    const spec = { volumes, serviceAccountName: 'app', securityContext: { runAsUser: 1000, fsGroup: 2000 } };
    const isInUse = async () =>
      (await bench.readNode()).status.volumesInUse?.includes(`kubernetes.io/csi/${driver.name}^h`) ?? false;

    const { uid } = (await bench.start('first', serve('echo more >>/v/old', mounting()), spec)).metadata;
    await waitForValue(isInUse, true, SLOWLY);
    t.deepEqual(driver.steps(), []);
    await attach(driver, 'h', name);
    await waitForValue(() => readFileSync(join(driver.data, 'h/old'), 'utf8'), 'datamore\n');

    const folder = join(node.kubeletDir, 'pods', uid, 'volumes/kubernetes.io~csi', id);
    const common = {
      volumeId: 'h',
      publishContext: { device: '/dev/xvdf' },
      stagingTargetPath: join(node.kubeletDir, 'plugins/kubernetes.io/csi', driver.name, sha256('h'), 'globalmount'),
      volumeCapability: {
        mount: { fsType: 'ext4', mountFlags: ['noatime'], volumeMountGroup: '' },
        accessMode: { mode: 'SINGLE_NODE_WRITER' },
      },
    };
    t.deepEqual(driver.requests('NodeStageVolume'), [
      { ...common, secrets: { key: 'for stage' }, volumeContext: { tier: 'gold' } },
    ]);
    const [published] = driver.requests('NodePublishVolume');
    const tokens = published.volumeContext['csi.storage.k8s.io/serviceAccount.tokens'];
    t.deepEqual(
      JSON.parse(atob(JSON.parse(tokens).vault.token.split('.')[1].replace(/-/g, '+').replace(/_/g, '/'))).aud,
      ['vault'],
    );
    t.deepEqual(published, {
      ...common,
      targetPath: join(folder, 'mount'),
      readonly: false,
      secrets: { key: 'for publish' },
      volumeContext: {
        tier: 'gold',
        'csi.storage.k8s.io/ephemeral': 'false',
        'csi.storage.k8s.io/pod.name': 'first',
        'csi.storage.k8s.io/pod.namespace': namespace,
        'csi.storage.k8s.io/pod.uid': uid,
        'csi.storage.k8s.io/serviceAccount.name': 'app',
        'csi.storage.k8s.io/serviceAccount.tokens': tokens,
      },
    });
    t.deepEqual(JSON.parse(readFileSync(join(folder, 'vol_data.json'), 'utf8')), {
      attachmentID: `csi-${sha256(`h${driver.name}${name}`)}`,
      driverName: driver.name,
      nodeName: name,
      specVolID: id,
      volumeHandle: 'h',
      volumeLifecycleMode: 'Persistent',
    });

    t.is(
      await bench.run(
        'second',
        telling('stat -c "%a %g" /v/f; cat /v/f', mounting({ mountPath: '/v/f', subPath: 'old' })),
        spec,
      ),
      '664 2000\ndatamore',
    );
    await bench.remove('second');
    await waitForValue(() => driver.steps(), ['Stage', 'Publish', 'Publish', 'Unpublish']);
    t.true(await isInUse());
    await bench.remove('first');
    await waitForValue(isInUse, false, SLOWLY);
    t.deepEqual(driver.steps().slice(4), ['Unpublish', 'Unstage']);
    t.deepEqual(readdirSync(join(driver.data, 'h')), ['old']);
    t.false(existsSync(folder) || existsSync(common.stagingTargetPath));
  });

  test(`${name}: an inline volume is published without staging, under a handle made for its pod`, async (t) => {
    const bench = await benchOn(t, name);
    await bench.create('secrets', 'login', { stringData: { key: 'mine' } });
    const driver = await bench.csiDriver(inline);
    const csi = {
      driver: driver.name,
      readOnly: true,
      volumeAttributes: { a: 'b' },
      nodePublishSecretRef: { name: 'login' },
    };
    const { metadata } = await bench.start('p', telling('touch /v/x', mounting()), { volumes: [{ name: 'v', csi }] });

    t.regex(await bench.messageOf('p'), /Read-only file system/);
    t.like(driver.requests('NodePublishVolume'), [
      {
        volumeId: `csi-${sha256(`${metadata.uid}v`)}`,
        stagingTargetPath: '',
        readonly: true,
        secrets: { key: 'mine' },
        volumeContext: { a: 'b' },
      },
    ]);
    await waitForValue(() => driver.steps(), ['Publish', 'Unpublish']);
  });

  test(`${name}: a generic ephemeral volume is mounted, and a driver that can is left to apply fsGroup`, async (t) => {
    const bench = await benchOn(t, name);
    const capabilities = ['VOLUME_MOUNT_GROUP', 'SINGLE_NODE_MULTI_WRITER'];
    const driver = await bench.csiDriver({ attachRequired: false, fsGroupPolicy: 'File' }, { capabilities });
    writeFiles(driver.data, { 'h/file': 'scratch' });
    const spec = await bench.volume({ csi: { driver: driver.name, volumeHandle: 'h' } });
    const volumes = [{ name: 'v', ephemeral: { volumeClaimTemplate: { spec } } }];

    await bench.start('p', telling('cat /v/file', mounting()), {
      volumes,
      securityContext: { fsGroup: 7 },
      nodeName: '',
    });
    await bench.bind('p-v');
    await cluster.client.create(bench.path('pods', 'p', 'binding'), { metadata: { name: 'p' }, target: { name } });

    t.is(await bench.messageOf('p'), 'scratch');
    t.like(driver.requests('NodePublishVolume')[0].volumeCapability, {
      mount: { volumeMountGroup: '7' },
      accessMode: { mode: 'SINGLE_NODE_MULTI_WRITER' },
    });
    t.is(statSync(join(driver.data, 'h/file')).gid, 0);
  });

  test(`${name}: NFS exports are mounted, by a pod or a claim, and keep their files`, async (t) => {
    const bench = await benchOn(t, name);
    const { exports, kubeletDir } = bench.node;
    writeFiles(exports, { 'in/file': 'input', 'out/old': '' });
    const claimed = await bench.claim(
      await bench.volume({ nfs: { server: 'fd00::1', path: '/out' }, mountOptions: ['vers=4.1'] }),
    );
    const volumes = [...claimed, { name: 'in', nfs: { server: 'files.example', path: '/in', readOnly: true } }];
    const volumeMounts = [...mounting().volumeMounts, { name: 'in', mountPath: '/in' }];
    const { metadata } = await bench.start('p', telling('cp /in/file /v; touch /in/x', { volumeMounts }), { volumes });

    t.regex(await bench.messageOf('p'), /Read-only file system/);
    await bench.remove('p');
    const folder = join(kubeletDir, 'pods', metadata.uid, 'volumes/kubernetes.io~nfs');
    await waitFor('the mounts to go', () => !existsSync(join(folder, 'in')) && !existsSync(join(folder, bench.id)));
    t.deepEqual(readFileSync(join(exports, 'mounts'), 'utf8').replaceAll(' --', '').trim().split('\n').sort(), [
      `-t nfs -o ro files.example:/in ${folder}/in`,
      `-t nfs -o vers=4.1 [fd00::1]:/out ${folder}/${bench.id}`,
    ]);
    t.deepEqual([readdirSync(join(exports, 'in')), readdirSync(join(exports, 'out'))], [['file'], ['file', 'old']]);
  });
}

test('devices and mounts pass from kubelet to the agent, and back', async (t) => {
  nodes.swapped = await startKubeletNode(cluster, 'swapped');
  const bench = await benchOn(t, 'swapped');
  const plugin = await bench.devicePlugin(healthy('a', 'b', 'c')).start();
  const driver = await bench.csiDriver({ attachRequired: false });
  const volumes = await bench.claim(await bench.volume({ csi: { driver: driver.name, volumeHandle: 'h' } }));
  const holder = serve('echo $DEVICES >>/v/held', { ...asking(plugin, 1), ...mounting({ subPath: 'sub' }) });
  const untilHeld = (ids: string) => waitForValue(() => readFileSync(join(driver.data, 'h/sub/held'), 'utf8'), ids);
  const swapTo = async (program: 'kubelet' | 'agent') => {
    await bench.node.kill();
    plugin.stop();
    const registrations = driver.requests('NotifyRegistrationStatus').length;
    await bench.node.start(program);
    // kubelet fails a pod that comes before the plugin, and the Node cannot show when that is back unless it differs.
    plugin.setHealth({ [program]: 'Unhealthy' });
    await waitFor('the plugin to register again', () => plugin.start(), SLOWLY);
    await bench.untilOffered(plugin, program === 'agent' ? 4 : 5, 3);
    await waitFor('the driver', () => driver.requests('NotifyRegistrationStatus').length > registrations);
  };
  await bench.untilOffered(plugin, 3, 3);

  await bench.start('first', holder, { volumes });
  await untilHeld('c\n');
  await swapTo('agent');
  await bench.start('second', holder, { volumes });
  await untilHeld('c\nb\n');
  await bench.remove('first');
  t.is(driver.requests('NodeUnpublishVolume').length, 1);
  await bench.start('third', holder, { volumes });
  await untilHeld('c\nb\nc\n');
  await bench.until('third', isReady);

  await swapTo('kubelet');
  t.is(await bench.run('fourth', telling('echo $DEVICES', asking(plugin, 1))), 'a');
  await Promise.all([bench.remove('second'), bench.remove('third')]);
  await waitForValue(() => driver.steps().at(-1), 'Unstage');
  t.is(driver.requests('NodeUnpublishVolume').length, 3);
  await untilHeld('c\nb\nc\n');
});

// kubelet leaves these two to a newer containerd than the tests have.
for (const name of AGENTS) {
  test(`${name}: CDI devices are applied, whether a plugin names them in a field or an annotation`, async (t) => {
    const bench = await benchOn(t, name);
    const kind = `example.com/${bench.id}`;
    const library = temporaryFolder({ lib: 'library' });
    const devices = [
      { name: 'a', containerEdits: { deviceNodes: [{ path: '/dev/a', hostPath: '/dev/zero' }], additionalGids: [44] } },
      { name: 'b', containerEdits: { mounts: [{ hostPath: library, containerPath: '/b', options: ['ro', 'bind'] }] } },
    ];
    const spec = { cdiVersion: '0.7.0', kind, devices, containerEdits: { env: ['COMMON=a=b'] } };
    writeFiles('/run/cdi', { [`${bench.id}.json`]: JSON.stringify(spec) });
    const plugin = await bench.devicePlugin(healthy('a')).start();
    const answer = { cdiDevices: [{ name: `${kind}=a` }], annotations: { 'cdi.k8s.io/test': `${kind}=b` } };
    plugin.intercept.Allocate = () => ({ containers: [answer] });
    await bench.untilOffered(plugin, 1, 1);

    const script = 'echo $COMMON $(head -c 2 /dev/a | wc -c) $(cat /b/lib) $(id -G | grep -ow 44)';
    t.is(await bench.run('p', telling(script, asking(plugin, 1))), 'a=b 2 library 44');
  });

  test(`${name}: an image volume shows the image's files, read-only, and a missing image is named`, async (t) => {
    const bench = await benchOn(t, name);
    const from = (reference: string) => ({ volumes: [{ name: 'v', image: { reference, pullPolicy: 'Never' } }] });
    const volumeMounts = [...mounting().volumeMounts, { name: 'v', mountPath: '/part', subPath: 'model' }];
    const script = 'echo $(cat /v/model/weights /part/weights); touch /v/x';
    t.regex(await bench.run('p', telling(script, { volumeMounts }), from(MODEL_IMAGE)), /^4242\n.*Read-only/);
    await bench.start('absent', sh('true', mounting()), from('localhost/absent:1'));
    await bench.untilHeld('absent', /"localhost\/absent:1" is not present/);
  });
}

test('a device plugin that answers nonsense, hangs or dies holds its own pods, with the reason', async (t) => {
  const [bench, other] = [await benchOn(t, 'process'), await benchOn(t, 'process')];
  const plugin = await bench.devicePlugin(healthy('a')).start();
  const sound = await other.devicePlugin(healthy('x')).start();
  await bench.untilOffered(plugin, 1, 1);
  const answers: [object[], RegExp][] = [
    [[], /answered Allocate with nothing/],
    [[{ mounts: [{ hostPath: 'relative', containerPath: '/x' }] }], /lacks an absolute host path/],
  ];
  plugin.intercept.GetPreferredAllocation = () => ({ containers: [{ ids: ['no such device'] }] });
  for (const [containers, reason] of answers) {
    plugin.intercept.Allocate = () => ({ containers });
    if (containers.length === 0) await bench.start('p', telling('echo $DEVICES', asking(plugin, 1)));
    await bench.untilHeld('p', reason);
  }
  plugin.intercept.Allocate = never;
  await bench.untilHeld('p', /still waiting for the device plugin of example.com\/t\d+ to allocate/);
  t.is(await other.run('p', telling('echo $DEVICES', asking(sound, 1))), 'x');

  plugin.stop();
  await bench.untilOffered(plugin, 1, 0);
  delete plugin.intercept.Allocate;
  await plugin.start();
  t.is(await bench.messageOf('p'), 'a');
});

test('a plugin is told why it cannot register', async (t) => {
  const bench = await benchOn(t, 'process');
  const plugin = bench.devicePlugin(healthy('a'));
  const registrations: [object, RegExp][] = [
    [{ resourceName: 'memory' }, /not that of an extended resource/],
    [{ resourceName: 'kubernetes.io/gpu' }, /not that of an extended resource/],
    [{ resourceName: 'example.com/a b' }, /not that of an extended resource/],
    [{ version: 'v1alpha' }, /does not offer version v1beta1/],
    [{ endpoint: '../plugins/x.sock' }, /must be in/],
  ];
  for (const [changes, message] of registrations) await t.throwsAsync(plugin.start('call', changes), { message });

  const drivers: [string, object, RegExp][] = [
    ['../up', { nodeId: 'a' }, /not a CSI driver's name/],
    ['no-id', {}, /node ID that is empty/],
    ['clash', { nodeId: 'a', accessibleTopology: { segments: { 'kubernetes.io/os': 'plan9' } } }, /label is "linux"/],
    ['bad-label', { nodeId: 'a', accessibleTopology: { segments: { 'a b': 'c' } } }, /Invalid value/],
  ];
  for (const [name, info, reason] of drivers) {
    const driver = await Object.assign(new FakeCsiDriver(bench.node.kubeletDir, name), { info }).start();
    const answer = await waitFor('the answer', () => driver.requests('NotifyRegistrationStatus')[0]).finally(() =>
      driver.stop(),
    );
    t.false(answer.pluginRegistered);
    t.regex(answer.error, reason);
  }
});

test('a driver that hangs holds its own pods, and its late answer counts', async (t) => {
  const [bench, other] = [await benchOn(t, 'process'), await benchOn(t, 'process')];
  const [driver, sound] = [await bench.csiDriver(inline), await other.csiDriver(inline)];
  const volumesOf = ({ name }) => ({ volumes: [{ name: 'v', csi: { driver: name } }] });
  let answer = () => {};
  driver.intercept.NodePublishVolume = ({ targetPath }) =>
    new Promise<void>((resolve) => {
      answer = () => resolve(writeFiles(targetPath, { file: 'late' }));
    });
  await bench.start('p', telling('cat /v/file; rm /v/file', mounting()), volumesOf(driver));

  await bench.untilHeld('p', /still waiting for CSI driver t\d+.example.com to answer NodePublishVolume/);
  t.is(await other.run('p', telling('echo fine', mounting()), volumesOf(sound)), 'fine');
  answer();
  t.is(await bench.messageOf('p'), 'late');
  t.is(driver.requests('NodePublishVolume').length, 1);
});

test('a pod that a driver refuses, or that has none, shows why without its secrets, and can be deleted', async (t) => {
  const bench = await benchOn(t, 'process');
  await bench.create('secrets', 'login', { stringData: { key: 'hunter2' } });
  const driver = await bench.csiDriver(inline);
  driver.intercept.NodePublishVolume = failWith(grpc.INVALID_ARGUMENT, 'bad\npassword hunter2');
  driver.intercept.NodeUnpublishVolume = failWith(grpc.INVALID_ARGUMENT, 'what volume?');
  const cases: [string, RegExp][] = [
    [driver.name, /failed NodePublishVolume: bad password \*\*\* \(INVALID_ARGUMENT\)/],
    ['absent.example.com', /absent.example.com not found in the list of registered CSI drivers/],
  ];
  for (const [name, reason] of cases) {
    const volumes = [{ name: 'v', csi: { driver: name, nodePublishSecretRef: { name: 'login' } } }];
    const { metadata } = await bench.start('p', sh('true', mounting()), { volumes });
    await bench.untilHeld('p', reason);
    await bench.remove('p');
    t.false(existsSync(join(bench.node.kubeletDir, 'pods', metadata.uid)));
  }
});

test('a volume that its driver leaves mounted keeps its files, and its pod waits', async (t) => {
  const bench = await benchOn(t, 'process');
  const driver = await bench.csiDriver(inline);
  driver.intercept.NodeUnpublishVolume = () => {};
  await bench.start('p', serve('echo precious >/v/file', mounting()), {
    volumes: [{ name: 'v', csi: { driver: driver.name } }],
  });
  const { volumeId, targetPath } = await waitFor('the call', () => driver.requests('NodePublishVolume')[0]);
  await waitFor('the file', () => readFileSync(join(targetPath, 'file'), 'utf8'));

  await bench.delete();
  t.regex((await bench.event('FailedUnmount')).message, /is still mounted/);
  t.is(readFileSync(join(targetPath, 'file'), 'utf8'), 'precious\n');
  delete driver.intercept.NodeUnpublishVolume;
  await bench.untilGone();
  t.deepEqual(readdirSync(join(driver.data, volumeId)), ['file']);
});

test('a mount that has vanished is made again before a container starts', async (t) => {
  const bench = await benchOn(t, 'process');
  const driver = await bench.csiDriver(inline);
  const gate = temporaryFolder();
  const volumes = [
    { name: 'v', csi: { driver: driver.name } },
    { name: 'gate', hostPath: { path: gate } },
  ];
  const volumeMounts = [...mounting().volumeMounts, { name: 'gate', mountPath: '/gate' }];
  const initContainers = [sh('echo first >/v/file; until [ -e /gate/open ]; do sleep 0.1; done', { volumeMounts })];
  await bench.start('p', telling('cat /v/file', mounting()), { volumes, initContainers });
  const { targetPath } = await waitFor('the call', () => driver.requests('NodePublishVolume')[0]);
  await waitFor('the file', () => readFileSync(join(targetPath, 'file'), 'utf8'));

  execFileSync('umount', [targetPath]);
  writeFiles(gate, { open: '' });
  t.is(await bench.messageOf('p'), 'first');
});

test("a claim that has an ephemeral volume's name, and another owner, is not mounted", async (t) => {
  const bench = await benchOn(t, 'process');
  const spec = await bench.volume({ hostPath: { path: temporaryFolder() } });
  await bench.claim(spec, 'p-v');
  await bench.start('p', sh('true', mounting()), {
    volumes: [{ name: 'v', ephemeral: { volumeClaimTemplate: { spec } } }],
  });
  await t.notThrowsAsync(bench.untilHeld('p', /"p-v" was not created for this pod/));
});

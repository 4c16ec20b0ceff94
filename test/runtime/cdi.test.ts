import test from 'ava';
import { injectCdiDevices } from '../../src/runtime/cdi.js';
import { temporaryFolder } from '../support/folders.js';

const specOf = (containerEdits: object, name = 'a') =>
  JSON.stringify({ cdiVersion: '0.6.0', kind: 'example.com/gpu', devices: [{ name, containerEdits }] });

function inject(names: string[], ...folders: Record<string, string>[]) {
  const config: any = {
    cdiDevices: names.map((name) => `example.com/gpu=${name}`),
    env: [{ name: 'A', value: 'own' }],
    mounts: [],
    devices: [],
    security: { supplementalGroups: [5] },
  };
  return injectCdiDevices(
    config,
    folders.map((files) => temporaryFolder(files)),
  );
}

test("a device gets its own edits and its file's, from YAML as people save it", async (t) => {
  const lines = [
    '\uFEFFcdiVersion: 0.7.0',
    'kind: example.com/gpu',
    'containerEdits:',
    '  deviceNodes: [{ path: /dev/control }]',
    'devices:',
    '  - name: "0"',
    '    containerEdits:',
    '      env: [A=x=y]',
    '      additionalGids: [0, 44]',
    '      deviceNodes: [{ path: /dev/gpu, hostPath: /dev/gpu0, permissions: r }]',
    '      mounts: [{ hostPath: /opt/lib, containerPath: /lib/gpu/, options: [ro, bind] }]',
    '  - name: "1"',
  ];
  t.deepEqual(await inject(['0', '1'], { 'gpu.yaml': lines.join('\r\n'), 'broken.json': '[]' }), {
    env: [{ name: 'A', value: 'x=y' }],
    mounts: [{ hostPath: '/opt/lib', containerPath: '/lib/gpu', readOnly: true }],
    devices: [
      { hostPath: '/dev/control', containerPath: '/dev/control', permissions: 'rwm' },
      { hostPath: '/dev/gpu0', containerPath: '/dev/gpu', permissions: 'r' },
    ],
    security: { supplementalGroups: [5, 44] },
  });
});

test('a later folder has the last word', async (t) => {
  const { env } = await inject(['a'], { 'z.json': specOf({ env: ['A=1'] }) }, { 'a.json': specOf({ env: ['A=2'] }) });
  t.deepEqual(env, [{ name: 'A', value: '2' }]);
});

test('a device that cannot be given whole is refused, with the file', async (t) => {
  const cases: [Record<string, string>, RegExp][] = [
    [{ 'a.json': specOf({}, 'b') }, /is in no file/],
    [{ 'a.json': specOf({ env: ['no value'] }) }, /a.json has no valid devices.0.containerEdits.env.0/],
    [{ 'a.json': specOf({}), 'b.json': specOf({}) }, /is in both .*a.json and .*b.json/],
    [
      { 'a.json': specOf({ hooks: [{ hookName: 'createContainer' }] }) },
      /needs OCI hooks \(.*a.json\); use containerd/,
    ],
    [{ 'a.json': specOf({ mounts: [{ hostPath: 'tmpfs', containerPath: '/t', type: 'tmpfs' }] }) }, /type tmpfs/],
  ];
  for (const [files, message] of cases) await t.throwsAsync(inject(['a'], files), { code: 'Invalid', message });
});

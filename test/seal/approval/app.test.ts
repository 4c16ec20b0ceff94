import { readFileSync } from 'node:fs';
import test from 'ava';
import fc from 'fast-check';
import { packageFile } from '../../../src/host/package.js';
import { listAppImagePods } from '../../../src/kuscia/app-image.js';
import { OMITTED_CONTAINER_FIELDS, OMITTED_POD_FIELDS } from '../../../src/seal/approval/app.js';
import { restrictObjects } from '../../../src/seal/approval/objects.js';
import { appImage, CLUSTER_DEFINE, deployment, task } from '../../support/kuscia.js';
import { type Change, changed, fingerprint, read } from './requests.js';

const secret = (name: string, data: object) => ({ metadata: { name }, data });
const fromField = (fieldPath: string) => ({ name: 'FIELD', valueFrom: { fieldRef: { fieldPath } } });

const SAME_APP: Record<string, Change> = {
  'labels and annotations that nothing acts on': ({ pod: { metadata } }) => {
    metadata.labels['kuscia.secretflow/pod-role'] = 'guest';
    metadata.annotations['kuscia.secretflow/initiator'] = 'bob';
  },
  'another tag of the image': ({ container }) => (container.image = 'engine:latest'),
  'resources and the pull policy': ({ container }) =>
    Object.assign(container, { resources: { limits: { 'kuscia.io/bandwidth': '5' } }, imagePullPolicy: 'Always' }),
  'scheduling and time limits': ({ spec }) =>
    Object.assign(spec, {
      nodeName: 'n2',
      priority: 7,
      affinity: {},
      restartPolicy: 'Always',
      activeDeadlineSeconds: 9,
    }),
  "the API server's defaults": ({ spec, container }) => {
    Object.assign(spec, { dnsPolicy: 'ClusterFirst', enableServiceLinks: true, securityContext: {} });
    container.terminationMessagePath = '/dev/termination-log';
  },
  "one more port's variable, first": ({ container }) =>
    container.env.unshift({ name: 'KUSCIA_PORT_NODE_MANAGER_NUMBER', value: '65535' }),
  "protojson's spaces in the values": ({ values }) =>
    (values.data.TASK_CLUSTER_DEFINE = CLUSTER_DEFINE.replaceAll(',', ', ')),
  'a role, and a port in an endpoint': ({ values }) =>
    (values.data.TASK_CLUSTER_DEFINE = CLUSTER_DEFINE.replace('""', '"guest"').replace('.svc', '.svc:24001')),
  'a setting of the domain that no template names': ({ configMaps }) =>
    configMaps.push({ metadata: { name: 'domain-config' }, data: { DB: 'x' } }),
};

const OTHER_APP: Record<string, Change> = {
  'a moved tag': ({ imageIds }) => (imageIds['engine:1'] = 'sha256:2'),
  'arguments that are split elsewhere': ({ container }) =>
    Object.assign(container, { command: ['sh', '-c'], args: ['true'] }),
  'one more byte of the template': ({ template }) => (template.data['task-config.conf'] += ' '),
  "an empty file in the template's ConfigMap": ({ template }) => (template.data.more = ''),
  "binary data in the template's ConfigMap": ({ template }) => (template.binaryData = { more: 'AA==' }),
  'a variable with no value': ({ container }) => container.env.push({ name: 'LD_PRELOAD' }),
  "a port's variable that is not digits": ({ container }) => (container.env[0].value = '1; id'),
  "a port's variable with a line feed": ({ container }) => (container.env[0].value = '1\n'),
  "a port's variable from a field": ({ container }) =>
    Object.assign(container.env[0], { value: undefined, valueFrom: { fieldRef: { fieldPath: 'metadata.name' } } }),
  "a deployment's input that names a variable": ({ container }) =>
    container.env.push({ name: 'INPUT_CONFIG', value: '$(HOME)' }),
  'a value that Kuscia does not set': ({ values }) => (values.data.KUSCIA_API_PROTOCOL = 'NOTLS'),
  "a command in the task's ID": ({ values }) => (values.data.TASK_ID = '$(id)'),
  'a command in an endpoint': ({ values }) =>
    (values.data.TASK_CLUSTER_DEFINE = CLUSTER_DEFINE.replace('.svc', '.svc rm data')),
  'a setting of the domain in place of a value': ({ values, configMaps }) => {
    delete values.data.TASK_ID;
    configMaps.push({ metadata: { name: 'domain-config' }, data: { TASK_ID: 'x' } });
  },
  'an init container': ({ spec }) => (spec.initContainers = [{ name: 'init', image: 'engine:1' }]),
  'an ephemeral container': ({ spec }) => (spec.ephemeralContainers = [{ name: 'debug', image: 'engine:1' }]),
  'a port with no name': ({ container }) => container.ports.push({ containerPort: 6379 }),
  'a host port': ({ container }) => (container.ports[0].hostPort = 20001),
  'a device': ({ container }) => (container.resources.limits['example.com/gpu'] = '1'),
  'an empty volume': ({ spec }) => spec.volumes.push({ name: 'scratch', emptyDir: {} }),
  'no certificate': ({ pod }) => delete pod.metadata.labels['kuscia.secretflow/communication-role-client'],
  'a label that selects variables': ({ pod }) => (pod.metadata.labels.tier = 'gold'),
  'templates that are not rendered': ({ pod }) =>
    delete pod.metadata.annotations['kuscia.secretflow/config-template-volumes'],
};

for (const [what, change] of Object.entries(SAME_APP))
  test(`the same app: ${what}`, async (t) => t.is(await fingerprint(changed(change)), await fingerprint(changed())));

for (const [what, change] of Object.entries(OTHER_APP))
  test(`another app: ${what}`, async (t) => t.not(await fingerprint(changed(change)), await fingerprint(changed())));

/** Each gives a pod a way to read something, whose content is then `text`, from an object called `name`. */
const SOURCES: Record<string, (text: string, name: string) => Change> = {
  'a variable from a Secret':
    (text, name) =>
    ({ container, secrets }) => {
      secrets.push(secret(name, { key: text }));
      container.env.push({ name: 'A', valueFrom: { secretKeyRef: { name, key: 'key' } } });
    },
  "an init container's envFrom":
    (text, name) =>
    ({ spec, configMaps }) => {
      configMaps.push(secret(name, { A: text }));
      spec.initContainers = [{ name: 'init', image: 'engine:1', envFrom: [{ configMapRef: { name } }] }];
    },
  'a projected Secret':
    (text, name) =>
    ({ spec, secrets }) => {
      secrets.push(secret(name, { key: text }));
      spec.volumes.push({ name: 'v', projected: { sources: [{ secret: { name } }] } });
    },
  'an optional Secret that appears':
    (text, name) =>
    ({ spec, secrets }) => {
      if (text === 'b') secrets.push(secret(name, {}));
      spec.volumes.push({ name: 'v', secret: { secretName: name, optional: true } });
    },
  'a long value':
    (text, name) =>
    ({ spec, configMaps }) => {
      configMaps.push(secret(name, { key: text.padStart(100_000) }));
      spec.volumes.push({ name: 'v', configMap: { name } });
    },
  "a claim's volume":
    (text, name) =>
    ({ spec, volumes }) => {
      volumes.claim = { metadata: { name }, spec: { hostPath: { path: `/${text}` }, claimRef: { uid: name } } };
      spec.volumes.push({ name: 'v', persistentVolumeClaim: { claimName: 'claim' } });
    },
  'a label in a variable':
    (text, name) =>
    ({ pod, container }) => {
      Object.assign(pod.metadata.labels, { shown: text, other: name });
      container.env.push(fromField("metadata.labels['shown']"));
    },
  'all annotations in a file':
    (text) =>
    ({ pod, spec }) => {
      pod.metadata.annotations.any = text;
      spec.volumes.push({
        name: 'v',
        downwardAPI: { items: [{ path: 'a', fieldRef: { fieldPath: 'metadata.annotations' } }] },
      });
    },
};

for (const [what, source] of Object.entries(SOURCES))
  test(`its content counts and its name does not: ${what}`, async (t) => {
    const first = await fingerprint(changed(source('a', 'one')));
    t.is(await fingerprint(changed(source('a', 'two'))), first);
    t.not(await fingerprint(changed(source('b', 'one'))), first);
  });

test('later tasks, revisions of a deployment and the AppImage itself are one app', async (t) => {
  const expected = await fingerprint(changed());
  const later = task({ name: 'other', port: 31000, parties: ['carol', 'bob', 'alice'], input: '{"op":"train"}' });
  t.is(await fingerprint(later), expected);
  const [{ pod, configMap }] = listAppImagePods(appImage({ name: 'engine' }), 'alice', () => '');
  t.is(await fingerprint({ pod, configMaps: [configMap] }), expected);
  t.is(
    await fingerprint(deployment({ name: 'a' })),
    await fingerprint(deployment({ name: 'b', port: 31000, input: '{"model":"m2"}', parties: ['carol', 'alice'] })),
  );
});

test("stored approvals stay valid: a task's fingerprint never changes", async (t) => {
  t.is(await fingerprint(changed()), 'sha256:35277202091ddc7489ce90ec645f336fcb12cadc6034e640c1f8269de0c2b318');
});

test("a request has the task's parties and input, and no secret", async (t) => {
  const { request } = await read(changed(SOURCES['a variable from a Secret']('aHVudGVyMg==', 'login')));
  t.like(request.task, { id: 'psi', parties: ['bob'], inputs: ['{"op":"psi"}'] });
  t.notRegex(JSON.stringify(request), /aHVudGVyMg|hunter2/);
  t.like((await read(deployment({ name: 'a' }))).request.task, { parties: ['bob'], inputs: ['{"model":"m1"}'] });
});

test('containers are made from the objects and metadata that were judged, also by a later agent', async (t) => {
  const objects = changed(({ pod }) => (pod.metadata.annotations['example.com/hook'] = 'x'));
  const { snapshot, metadata } = await read(objects);
  t.false('example.com/hook' in metadata.annotations);
  const [template] = objects.configMaps;
  const { name } = template.metadata;
  let current = template;
  const live = { configMap: async () => current } as any;
  const restored = restrictObjects(live, () => ({ digests: snapshot.listDigests() }));
  t.is(await restored.configMap(name), template);
  await t.throwsAsync(restored.configMap('unnamed'), { message: /not as this node's owner approved it/ });
  current = { ...template, data: { 'task-config.conf': 'smuggled' } };
  await t.throwsAsync(restored.configMap(name), { message: /not as this node's owner approved it/ });
  t.is(await restrictObjects(live, () => ({ snapshot })).configMap(name), template);
});

const manual = readFileSync(packageFile('docs/approvals.md'), 'utf8');
const documented = (row: string): string[] =>
  Array.from(new RegExp(`^\\| ${row} +\\|(.*)`, 'm').exec(manual)[1].matchAll(/`(\w+)`/g), ([, field]) => field);

test('the manual lists the fields that are left out', (t) => {
  t.deepEqual(documented('the pod'), OMITTED_POD_FIELDS);
  t.deepEqual(documented('a container'), OMITTED_CONTAINER_FIELDS);
});

const rich: Change = ({ spec, container }) => {
  const probe = { httpGet: { port: 'spu', path: '/up', httpHeaders: [{ name: 'A', value: 'b' }] }, periodSeconds: 3 };
  Object.assign(container, {
    livenessProbe: probe,
    lifecycle: { preStop: { exec: { command: ['sync'] } } },
    securityContext: { runAsUser: 5, capabilities: { drop: ['ALL'] } },
    env: [{ name: 'A', value: 'b' }],
    ports: [{ containerPort: 80 }],
  });
  Object.assign(spec, {
    initContainers: [{ name: 'init', image: 'engine:1', command: ['true'], restartPolicy: 'Always' }],
    ephemeralContainers: [{ name: 'debug', image: 'engine:1', targetContainerName: 'secretflow' }],
    hostAliases: [{ ip: '192.0.2.1', hostnames: ['db'] }],
    dnsConfig: { options: [{ name: 'ndots', value: '2' }] },
    securityContext: { fsGroup: 5, sysctls: [{ name: 'a.b', value: '1' }] },
  });
  spec.volumes.push({ name: 'host', hostPath: { path: '/srv' } }, { name: 'nfs', nfs: { server: 'a', path: '/' } });
};

/** The path of every value in a spec, but for those that the manual lists, and images and objects, which are only named. */
function listPaths(value: any, path: string[] = []): string[][] {
  const [top, , field, ...rest] = path;
  const isOfContainer = /containers$/i.test(top ?? '') && [...documented('a container'), 'image'].includes(field);
  if (documented('the pod').includes(top) || isOfContainer || (field === 'configMap' && rest[0] === 'name')) return [];
  const children = typeof value === 'object' ? Object.keys(value) : [];
  return [path, ...children.flatMap((key) => listPaths(value[key], [...path, key]))];
}

test('changing, or adding to, any field that the manual does not list makes another app', async (t) => {
  const original = await fingerprint(changed(rich));
  const paths = listPaths(changed(rich).pod.spec);
  t.true(paths.length > 80);
  const word = fc.stringMatching(/^[a-z]{1,8}$/);
  const addition = fc.oneof(word, fc.integer(), fc.boolean(), fc.constant({}), fc.array(word, { minLength: 1 }));
  for (const path of paths) {
    const property = fc.asyncProperty(word, addition, async (text, added) => {
      const objects = changed(rich);
      const [holder, key] = [path.slice(0, -1).reduce((at, step) => at[step], objects.pod.spec), path.at(-1)];
      const old = key === undefined ? holder : holder[key];
      if (Array.isArray(old)) old.push(typeof old[0] === 'string' ? text : { ...old[0], name: `new-${text}` });
      else if (typeof old === 'object') old[`new${text}`] = added;
      else holder[key] = typeof old === 'boolean' ? !old : old + (typeof old === 'number' ? text.length : text);
      t.not(await fingerprint(objects), original, path.join('.'));
    });
    await fc.assert(property, { seed: 1, numRuns: 6 });
  }
});

const NEEDS: [what: string, change: Change, rights: string[], gaps?: object][] = [
  ['a plain task', () => {}, []],
  ['the key', ({ template }) => (template.data.a = '{{.KUSCIA_DOMAIN_KEY_DATA}}'), ['domain-key']],
  ['the token', ({ template }) => (template.binaryData = { a: btoa('{{.KUSCIA_API_TOKEN}}') }), ['api-token']],
  ['hostNetwork', ({ spec }) => (spec.hostNetwork = true), ['node-network']],
  [
    "a probe's host",
    ({ container }) => (container.startupProbe = { tcpSocket: { host: 'db', port: 1 } }),
    ['node-network'],
  ],
  ['NFS', ({ spec }) => spec.volumes.push({ name: 'v', nfs: { server: 'a', path: '/' } }), ['node-network']],
  ['hostPID', ({ spec }) => (spec.hostPID = true), ['unconfined']],
  [
    'SYS_ADMIN',
    ({ container }) => (container.securityContext = { capabilities: { add: ['cap_sys_admin'] } }),
    ['unconfined'],
  ],
  ['a default capability', ({ container }) => (container.securityContext = { capabilities: { add: ['CHOWN'] } }), []],
  ['no seccomp', ({ spec }) => (spec.securityContext = { seccompProfile: { type: 'Unconfined' } }), ['unconfined']],
  [
    "a volume's image by tag",
    ({ spec }) => spec.volumes.push({ name: 'v', image: { reference: 'a:1' } }),
    ['unconfined'],
  ],
  [
    'a host path that holds the approvals',
    ({ spec, container }) => {
      spec.volumes.push({ name: 'v', hostPath: { path: '/kuscia/etc' } });
      container.volumeMounts.push({ name: 'v', mountPath: '/v' });
    },
    ['unconfined'],
  ],
  ['a node that cannot confine', () => {}, ['unconfined'], { confinement: 'proot', network: 'proot' }],
  ['a node with no sealed network', () => {}, ['node-network'], { network: 'no namespaces' }],
];

for (const [what, change, rights, gaps] of NEEDS)
  test(`rights that are needed: ${what}`, async (t) => {
    const { needs } = (await read(changed(change), gaps)).request;
    t.deepEqual(
      needs.map((need) => need.rights[0]),
      rights,
    );
  });

import test from 'ava';
import fc from 'fast-check';
import { UserError } from '../../../src/errors/errors.js';
import { readManifestFile } from '../../../src/sources/manifests/read.js';

const pod = `apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
    - name: main
      image: app:1
`;
const read = (text) => readManifestFile(text, 'f.yaml');
const limits = (entry) => `${pod}      resources: {limits: {${entry}}}`;
const deployment = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec: {containers: [{name: main, image: app}]}
`;
const template = '{spec: {restartPolicy: Never, containers: [{name: main, image: app}]}}';
const job = `apiVersion: batch/v1\nkind: Job\nmetadata: {name: j}\nspec:\n  template: ${template}\n`;
const cronJob = (fields) =>
  `apiVersion: batch/v1\nkind: CronJob\nmetadata: {name: c}\nspec: {${fields}, jobTemplate: {spec: {template: ${template}}}}`;
const config = (kind, body) => `apiVersion: v1\nkind: ${kind}\nmetadata: {name: c}\n${body}`;

for (const [text, message] of [
  [pod.replace('image', 'imgae'), '8:7: spec.containers[0].imgae is not a known field; did you mean image?'],
  [`${pod}restartPolicy: Never`, '9:1: restartPolicy is not a known field; check its spelling and indentation'],
  [pod.replace(' app:1', ''), '8:7: spec.containers[0].image is required'],
  [`${pod}  restartPolicy: never`, '9:3: spec.restartPolicy must be one of Always, OnFailure, Never'],
  [`${pod}      command: echo hi`, '9:7: spec.containers[0].command must be a list'],
  [`${pod}      args: [sleep, 5]`, '9:21: spec.containers[0].args[1] must be text; put it in quotes'],
  [`${pod}      ports: [{containerPort: "80"}]`, '9:16: spec.containers[0].ports[0].containerPort must be a number;'],
  [
    `${pod}      resources: {limits: {memory: 1GB}}`,
    '9:28: spec.containers[0].resources.limits.memory must be a quantity',
  ],
  [
    `${pod}      resources: {limits: {cpu: 1}, requests: {cpu: 2}}`,
    '9:48: spec.containers[0].resources.requests.cpu must not',
  ],
  [`${pod}      livenessProbe: {periodSeconds: 1}`, '9:7: spec.containers[0].livenessProbe must have one of exec,'],
  [
    `${pod}      volumeMounts: [{name: v, mountPath: /v}]`,
    '9:23: spec.containers[0].volumeMounts[0].name names "v", which',
  ],
  [`${pod}    - {name: main, image: b}`, '9:8: spec.containers[1].name is the name of another container too'],
  [
    `${pod}  volumes: [{name: v, secret: {secretName: s, defaultMode: 644}}]`,
    '9:47: spec.volumes[0].secret.defaultMode must be',
  ],
  [
    `${pod}  volumes: [{name: v, configMap: {name: c, items: [{key: k, path: a/../../b}]}}]`,
    '9:61: spec.volumes[0].configMap.items[0].path must',
  ],
  [pod.replace('web', '../web'), '4:3: metadata.name must be at most 253'],
  [pod.replace('web', 'web\n  namespace: a_b'), '5:3: metadata.namespace must be at most 63'],
  [pod.replace('main', 'a/b'), '7:7: spec.containers[0].name must be at most 63'],
  [pod.replace('Pod', 'pod'), '2:1: kind is not a kind of v1; did you mean Pod?'],
  [
    limits('memroy: 64Mi'),
    '9:28: spec.containers[0].resources.limits.memroy is not a known resource; did you mean memory?',
  ],
  [
    limits('memory: 128m'),
    '9:28: spec.containers[0].resources.limits.memory is 128m, which means 0.128 bytes; did you mean 128Mi?',
  ],
  [
    pod.replace('  name: web', '\u00A0\u00A0name: web'),
    '4:1: a key or its indentation holds a no-break space (U+00A0)',
  ],
  [
    pod.replaceAll('  ', '\u00A0\u00A0'),
    '4:1: a key or its indentation holds a no-break space (U+00A0); type an ordinary',
  ],
  [pod.replace('image: ', 'image:\u00A0'), '8:7: the line holds a no-break space (U+00A0)'],
  [`\u200B${pod}`, '1:1: a key or its indentation holds a zero-width space (U+200B)'],
  [pod.replace('Pod', 'Pod\u200B'), '2:1: kind holds a zero-width space (U+200B); delete it'],
  [pod.replace('app:1', 'app:1\u200B'), '8:7: spec.containers[0].image holds a zero-width space (U+200B)'],
  [pod.replace('app:1', '“app:1”'), '8:7: spec.containers[0].image holds a curly quote (U+201C); type straight'],
  [`${pod}      command: [‘sh’]`, '9:17: spec.containers[0].command[0] holds a curly quote (U+2018)'],
  [`${pod}      command: [“sh”, “-c”]`, '9:17: spec.containers[0].command[0] holds a curly quote (U+201C)'],
  ['{“kind”: “Pod”}', '1:2: a key or its indentation holds a curly quote (U+201C)'],
  ['services:\n  web: {image: app}', '1:1: this is a Compose file, not a Kubernetes manifest; convert it with'],
  [deployment.replace('apps/v1', 'extensions/v1beta1'), '1:1: apiVersion must be apps/v1 for a Deployment'],
  [deployment.replace('Deployment', 'Deploymnet'), '2:1: kind is not a kind of apps/v1; did you mean Deployment?'],
  [deployment.replace('app: a', 'app: b'), '5:3: spec.selector does not match spec.template.metadata.labels'],
  [
    deployment.replace('{containers', '{restartPolicy: Never, containers'),
    '8:12: spec.template.spec.restartPolicy must be Always',
  ],
  [`${deployment}  replicas: 100000`, '9:3: spec.replicas must be a whole number from 0 to 1000 on one machine'],
  [job.replace('restartPolicy: Never, ', ''), '5:14: spec.template.spec.restartPolicy must be Never or OnFailure'],
  [`${job}  completionMode: Indexed\n  parallelism: 2`, '4:1: spec.completions is required in an Indexed Job'],
  [cronJob('schedule: "61 * * * *"'), '4:8: spec.schedule must be five fields'],
  [cronJob('timeZone: Mars/Base, schedule: "@daily"'), '4:8: spec.timeZone must be a time zone'],
  [config('Service', 'spec: {selector: {app: a}}'), '4:1: spec.ports is required'],
  [`${pod}---\n${pod}`, '10:1: Pod default/web is also at f.yaml:1:1'],
  ['just words', '1:1: this is not a Kubernetes object'],
  [config('ConfigMap', 'data: {..data: x}'), '4:8: data...data is not a valid key'],
  [config('ConfigMap', `data: {k: ${'x'.repeat(2 ** 20 + 1)}}`), '1:1: this exceeds 1 MiB'],
  [config('Secret', 'data: {k: hunter2}'), '4:8: data.k must be base64'],
  [`apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: a}}`, '4:3: spec is required'],
]) {
  test(`says f.yaml:${message}`, (t) => {
    const error = t.throws(() => read(text), { instanceOf: UserError });
    t.is(error.message.slice(0, message.length + 7), `f.yaml:${message}`);
    t.notRegex(error.message, /hunter2/);
  });
}

test('tells what changes nothing on one machine from what cannot run there', (t) => {
  const other = (apiVersion, kind) => `{apiVersion: ${apiVersion}, kind: ${kind}, metadata: {name: x}}`;
  const hook = (event) => pod.replace('web', `${event}\n  annotations: {helm.sh/hook: ${event}}`);
  const documents = [
    other('rbac.authorization.k8s.io/v1', 'Role'),
    other('networking.k8s.io/v1', 'Ingress'),
    other('serving.knative.dev/v1', 'Service'),
    ...['test', 'pre-delete', 'post-install'].map(hook),
  ];
  const { objects, unsupported, warnings } = read(documents.join('\n---\n'));
  t.deepEqual(
    objects.map(({ key }) => key),
    ['Pod default/post-install'],
  );
  t.deepEqual(
    unsupported.map(({ kind }) => kind),
    ['Ingress', 'Service'],
  );
  t.regex(warnings.join('\n'), /^f.yaml:1:1: Role x is left out.*\n.*Helm's test hook\n.*Helm's pre-delete hook$/);
});

test('takes what the API server takes', (t) => {
  const empty = `${limits('cpu: null, memory: 1288490188800m')}\n      imagePullPolicy: ""\n      name: main\n  hostname: ""\n  imagePullSecrets: [{}]`;
  const { spec } = read(empty).objects[0].object;
  t.deepEqual(spec.containers[0].resources.limits, { memory: '1288490188800m' });
  t.deepEqual(
    [spec.containers[0].imagePullPolicy, spec.hostname, spec.imagePullSecrets],
    ['IfNotPresent', undefined, []],
  );
});

test('an ephemeral claim is a folder that ends with its pod', (t) => {
  const [{ object }] = read(`${pod}  volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {}}}}]`).objects;
  t.deepEqual(object.spec.volumes, [{ name: 'v', emptyDir: {} }]);
});

test('warns of what is allowed but hardly meant, and leaves prose alone', (t) => {
  const text = `${pod}      resources: {requests: {memory: 64m}}\n      args: [“a”, it’s “fine”\u00A0here]`;
  const { warnings } = read(`${text}\n---\n${config('ConfigMap', 'data: {k: “a”}')}`);
  t.regex(
    warnings.join('\n'),
    /^f.yaml:9:\d+: .*did you mean 64Mi\?\nf.yaml:10:\d+: .*args\[0\] holds a curly quote.*$/,
  );
});

test('generateName gives each manifest a name of its own, and the same one every time', (t) => {
  const text = pod.replace('name: web', 'generateName: web-');
  const readNames = () => read(`${text}---\n${text}`).objects.map(({ object }) => object.metadata.name);
  t.regex(readNames().join(), /^(web-\w{5}),(?!\1)web-\w{5}$/);
  t.deepEqual(readNames(), readNames());
});

test('a revision changes with the work, and not with how it is paced or labelled', (t) => {
  const revision = (text) => read(text).objects[0].revision;
  t.is(revision(`${job.replace('name: j', 'name: j, labels: {v: b}')}  parallelism: 3`), revision(job));
  t.not(revision(job.replace('app', 'app:2')), revision(job));
  // It is stored, and a change would run every finished Job again.
  t.is(revision(job), '693190b4ddfadfaeed23f85648f48044e1a6e32a4369a6ae01f06902e67b0faf');
});

test('a digest follows the meaning of a manifest, not its spelling', (t) => {
  const digest = (text) => read(text).objects[0].digest;
  const exported = {
    spec: { containers: [{ image: 'app:1', name: 'main', args: null }] },
    metadata: { name: 'web', namespace: 'default', creationTimestamp: null, uid: '1' },
    status: {},
    kind: 'Pod',
    apiVersion: 'v1',
  };
  t.is(digest(JSON.stringify(exported)), digest(`# a comment\n${pod}`));
  t.not(digest(pod.replace('app:1', 'app:2')), digest(pod));
});

test('the digest is stored, so it never changes', (t) => {
  t.is(read(pod).objects[0].digest, '524a30fac9882489b92ead6e333dba124f0dd91a89cb61ca181bcc25256cfc93');
});

test('any value in any field is taken, or refused with its place', (t) => {
  const field = fc.constantFrom('env', 'envFrom', 'ports', 'resources', 'lifecycle', 'livenessProbe', 'volumeMounts');
  const isHandled = (name, value) => {
    try {
      return read(`${pod}      ${name}: ${JSON.stringify(value)}`).objects.length === 1;
    } catch (error) {
      return error instanceof UserError && error.message.startsWith('f.yaml:9:');
    }
  };
  t.notThrows(() => fc.assert(fc.property(field, fc.jsonValue(), isHandled), { seed: 1, numRuns: 300 }));
});

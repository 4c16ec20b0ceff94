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
  [pod.replace('Pod', 'pod'), '2:1: kind must be one of Pod, ConfigMap, Secret'],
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

test('skips what only a control plane can use, and says so', (t) => {
  const { objects, skipped } = read(`${config('Service', '')}---\n${pod}`);
  t.is(objects.length, 1);
  t.regex(skipped[0], /^f.yaml:1:1: Service c is skipped/);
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

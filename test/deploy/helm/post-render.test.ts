import test from 'ava';
import fc from 'fast-check';
import { parseRendered, postRender } from '../../../src/deploy/helm/post-render.js';

const stamp = {
  labels: { release: '007' },
  podLabels: { commit: 'no' },
  imagePullSecrets: ['b'],
  replicas: { 'Deployment/web': { live: 0 } },
};
const rendered = async (text: string): Promise<any[]> => parseRendered(await postRender(text, stamp));

test('pods are labelled, and a selector that shares their anchor is not', async (t) => {
  const [deployment, service] = await rendered(`
# Source: empty.yaml
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: &labels {app: old, app: web}}
spec:
  replicas: 3
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec: {imagePullSecrets: [{name: a}, {name: b}], volumes: [{secret: {defaultMode: 0644}}], id: 9007199254740993}
---
{apiVersion: v1, kind: Service, metadata: {name: web, labels: null}}`);
  t.deepEqual(deployment.metadata.labels, { app: 'web', release: '007' });
  t.deepEqual(deployment.spec, {
    replicas: 0,
    selector: { matchLabels: { app: 'web' } },
    template: {
      metadata: { labels: { app: 'web', release: '007', commit: 'no' } },
      spec: {
        imagePullSecrets: [{ name: 'a' }, { name: 'b' }],
        volumes: [{ secret: { defaultMode: 420 } }],
        id: 9007199254740993n,
      },
    },
  });
  t.deepEqual(service.metadata.labels, {
    release: '007',
    'choerodon.io/network': 'service',
    'choerodon.io/no_delete': 'true',
  });
});

test("a chart's text comes through unchanged", async (t) => {
  const text = fc.oneof(
    fc.string({ unit: 'binary' }),
    fc.constantFrom('y', '0o17', '1e3', '~', '2020-01-01', 'a\n---\nb'),
  );
  const unchanged = fc.asyncProperty(fc.stringMatching(/^[a-z\d.-]+$/), text, async (key, value) => {
    const [{ data }] = await rendered(JSON.stringify({ apiVersion: 'v1', kind: 'ConfigMap', data: { [key]: value } }));
    t.deepEqual(data, { [key]: value });
  });
  await fc.assert(unchanged, { seed: 8 });
});

test('pods that run once get no label that a Service selects', async (t) => {
  const labels = { 'choerodon.io/release': 'app' };
  const podLabels = { 'choerodon.io/commit': 'abc', 'choerodon.io/app-service-id': '5' };
  const job = { spec: { template: { spec: {} } } };
  const objects = [
    { apiVersion: 'batch/v1', kind: 'Job', metadata: { name: 'a' }, ...job },
    { apiVersion: 'batch/v1', kind: 'CronJob', metadata: { name: 'b' }, spec: { jobTemplate: job } },
    { apiVersion: 'v1', kind: 'Pod', metadata: { name: 'c', annotations: { 'helm.sh/hook': 'test' } }, spec: {} },
    { apiVersion: 'v1', kind: 'Pod', metadata: { name: 'd' }, spec: {} },
  ];
  const text = objects.map((object) => JSON.stringify(object)).join('\n---\n');
  const [a, b, c, d]: any[] = await parseRendered(await postRender(text, { ...stamp, labels, podLabels }));
  const commit = { 'choerodon.io/commit': 'abc' };
  t.deepEqual(
    [a, a.spec.template, b.spec.jobTemplate.spec.template, c, d].map(({ metadata }) => metadata.labels),
    [labels, { ...commit, 'skiff/release': 'app' }, commit, commit, { ...labels, ...podLabels }],
  );
  t.deepEqual(a.spec.template.spec.imagePullSecrets, [{ name: 'b' }]);
});

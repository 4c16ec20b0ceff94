import { createHash } from 'node:crypto';
import test from 'ava';
import { bandwidthFilter } from '../../../src/kuscia/plugins/bandwidth-filter.js';
import { envImport } from '../../../src/kuscia/plugins/env-import.js';
import { imageSecurity } from '../../../src/kuscia/plugins/image-security.js';
import { PodRefusal } from '../../../src/pod-api/plugin.js';
import { temporaryFolder } from '../../support/folders.js';
import { task } from '../../support/kuscia.js';
import { draftsOf } from './drafts.js';

const newPod = () => task({ name: 'psi' }).pod;

test("image-security accepts the ID that either of Kuscia's runtimes reports, and no other", (t) => {
  const manifest = JSON.stringify({ config: { digest: 'sha256:aa' } });
  const [stored, forged] = [createHash('sha256').update(manifest).digest('hex'), 'f'.repeat(64)];
  const plugin = imageSecurity(
    temporaryFolder({ [`blobs/sha256/${stored}`]: manifest, [`blobs/sha256/${forged}`]: manifest }),
  );
  const check = (id, image = {}) => {
    const { draft, context } = draftsOf(newPod(), [], { digests: ['r/engine@sha256:bb'], ...image });
    context.pod.metadata.annotations['kuscia.secretflow/image-id'] = id;
    return () => plugin.amendContainer(draft, context);
  };
  for (const id of ['sha256:aa', 'sha256:bb', `sha256:${stored}`, '', 'abc']) t.notThrows(check(id));
  t.throws(check(`sha256:${forged}`), { instanceOf: PodRefusal });
  t.throws(check(`sha256:${stored}`, { id: 'sha256:other' }), { instanceOf: PodRefusal });
  t.like(t.throws(check('sha256:cc')), {
    reason: 'Reject',
    message:
      'terminate operation by plugin hook.image-security, detail-> image "engine:1" ID mismatch, expected "sha256:aa", actual "sha256:cc"',
  });
});

for (const [limits, cpu, memory] of [
  [{ cpu: '500m', memory: '4Gi' }, '1', '4096Mi'],
  [{ cpu: '2', memory: '1G' }, '2', '953Mi'],
  [undefined, '6.40', '8192Mi'],
]) {
  test(`env-import states the limits ${JSON.stringify(limits)}`, async (t) => {
    const { draft, context } = draftsOf(newPod());
    draft.container.resources = { limits };
    await envImport({ usePodLabels: true, envList: [] }).amendContainer(draft, context);
    t.like(Object.fromEntries(draft.env), { CONTAINER_CPU_LIMIT: cpu, CONTAINER_MEM_LIMIT: memory });
  });
}

test("env-import selects by labels; the pod's own variable wins here, and the plugin's when forwarded", async (t) => {
  const entry = (name, ...pairs) => ({
    envs: [{ name, value: '$(x)' }],
    selectors: pairs.map(([key, value]) => ({ key, value })),
  });
  const envList = [
    entry('KUSCIA_PORT_SPU_NUMBER'),
    entry('BY_IMAGE', ['maker', 'sf']),
    entry('BY_POD', ['kuscia.secretflow/controller', 'kusciatask'], ['absent', '']),
    entry('NEVER', ['maker', 'sf'], ['absent', 'x']),
  ];
  const { draft, forwarded, context } = draftsOf(newPod(), [], { config: { Labels: { maker: 'sf' } } });
  const plugin = envImport({ usePodLabels: false, envList });
  await plugin.amendContainer(draft, context);
  t.deepEqual([...draft.env].slice(0, -2), [
    ['KUSCIA_PORT_SPU_NUMBER', '20001'],
    ['BY_IMAGE', '$(x)'],
  ]);
  await plugin.amendForwardedPod(forwarded, context);
  t.deepEqual(forwarded.pod.spec.containers[0].env.slice(0, -2), [
    { name: 'KUSCIA_PORT_SPU_NUMBER', value: '$$(x)' },
    { name: 'BY_POD', value: '$$(x)' },
  ]);
});

test('bandwidth-filter strips the resource unless told not to', async (t) => {
  const { forwarded, context } = draftsOf(newPod());
  const { spec } = forwarded.pod;
  const asking = () => ({ cpu: '1', 'kuscia.io/bandwidth': '10' });
  spec.overhead = asking();
  spec.containers[0].resources = { requests: asking(), limits: asking() };
  await bandwidthFilter({ stripOnRunk: false }).amendForwardedPod(forwarded, context);
  t.deepEqual(spec.overhead, asking());
  await bandwidthFilter({ stripOnRunk: true }).amendForwardedPod(forwarded, context);
  t.deepEqual([spec.overhead, ...Object.values(spec.containers[0].resources)], Array(3).fill({ cpu: '1' }));
});

import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { temporaryFolder } from '../../support/folders.js';
import { benchOf, podOf, secretOf } from './fixtures.js';

const fault = new Error('connection refused');
const away = { configMaps: fault, secrets: fault, services: fault, claims: fault, runtimeClasses: fault };
const held = {
  configMaps: { m: { data: { A: '1' } } },
  secrets: { s: secretOf({ B: 'private' }) },
  services: [{ metadata: { namespace: 'ns', name: 'db' }, spec: { clusterIP: '10.0.0.9' } }],
  claims: { c: { metadata: { name: 'pv' }, spec: { local: { path: temporaryFolder() } } } },
  runtimeClasses: { safe: 'runsc' },
};

async function startedOnce(t, restartPolicy) {
  const envFrom = [
    { configMapRef: { name: 'm' } },
    { secretRef: { name: 's' } },
    { configMapRef: { name: '../none', optional: true } },
  ];
  const volumes = [{ name: 'v', persistentVolumeClaim: { claimName: 'c' } }];
  const pod = podOf(
    { envFrom, volumeMounts: [{ name: 'v', mountPath: '/v' }] },
    { restartPolicy, volumes, runtimeClassName: 'safe' },
  );
  const { root, layout, setup, config } = benchOf(t, pod, held);
  const configs = [await setup.sandboxConfig(pod, 0), await config()];
  const folder = join(layout.pods, pod.metadata.uid);
  const onDisk = readdirSync(folder).map((name) => join(folder, name));
  return { pod, configs, onDisk, later: benchOf(t, pod, away, { root }) };
}

test('an agent that has never reached the API server restarts a container as it was, and says so', async (t) => {
  const { pod, configs, later } = await startedOnce(t, 'Always');
  t.deepEqual([await later.setup.sandboxConfig(pod, 0), await later.config()], configs);
  t.true(later.events.some(({ message }) => message === 'Using the last known secret "s": connection refused'));
});

test("no secret is among the pod's files on disk", async (t) => {
  const { onDisk } = await startedOnce(t, 'Always');
  const stored = onDisk.map((path) => readFileSync(path, 'utf8')).join();
  t.true(stored.includes('10.0.0.9'));
  t.false(stored.includes('private') || stored.includes(held.secrets.s.data.B));
});

test('what a power cut has emptied is not taken for an answer', async (t) => {
  const { onDisk, later } = await startedOnce(t, 'Always');
  for (const path of onDisk) writeFileSync(path, '');
  await t.throwsAsync(later.config(), { message: /connection refused/ });
});

test('nothing is kept for a pod that starts its containers once', async (t) => {
  const { onDisk } = await startedOnce(t, 'Never');
  t.deepEqual(
    onDisk.filter((path) => !path.endsWith('etc-hosts')),
    [],
  );
});

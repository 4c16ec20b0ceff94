import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { execaSync } from 'execa';
import { KeyPool } from '../../../src/kuscia/key-pool.js';
import { certIssuance } from '../../../src/kuscia/plugins/cert-issuance.js';
import { task } from '../../support/kuscia.js';
import { suite } from '../../support/suite.js';
import { draftsOf, newIdentity } from './drafts.js';

const test = suite('openssl');
const { authority } = await newIdentity();
const plugin = certIssuance({ authority, keys: new KeyPool(0, new AbortController().signal) });

async function issue(change = (_pod) => {}, image = {}) {
  const { pod } = task({ name: 'psi' });
  change(pod);
  const { draft, context } = draftsOf(pod, [], image);
  await plugin.amendContainer(draft, context);
  const path = (name) =>
    draft.mounts.find(({ containerPath }) => containerPath === `/app/${draft.env.get(name)}`).hostPath;
  return { draft, path };
}

test('both certificates pass strict verification, each for its own purpose only', async (t) => {
  const { path } = await issue();
  const verifies = (name, purpose) => {
    const args = ['verify', '-x509_strict', '-purpose', purpose, '-CAfile', path('TRUSTED_CA_FILE'), path(name)];
    return !execaSync('openssl', args, { reject: false }).failed;
  };
  t.deepEqual([verifies('SERVER_CERT_FILE', 'sslserver'), verifies('SERVER_CERT_FILE', 'sslclient')], [true, false]);
  t.deepEqual([verifies('CLIENT_CERT_FILE', 'sslserver'), verifies('CLIENT_CERT_FILE', 'sslclient')], [false, true]);
  t.is(execaSync('openssl', ['rsa', '-check', '-noout', '-in', path('SERVER_PRIVATE_KEY_FILE')]).stdout, 'RSA key ok');

  const [server, client] = ['SERVER', 'CLIENT'].map(
    (role) => new X509Certificate(readFileSync(path(`${role}_CERT_FILE`))),
  );
  t.is(server.subject, 'CN=10.88.0.5');
  t.is(client.subject, 'OU=external\nCN=psi-0');
  t.truthy(server.checkHost('psi-0-spu.alice.svc'));
  t.falsy(server.checkHost('psi-0-spu.bob.svc'));
  for (const address of ['10.88.0.5', 'fd00::5', '127.0.0.1']) t.truthy(server.checkIP(address));
  t.true(Date.parse(server.validFrom) < Date.now() - 3_600_000);
  t.is(server.publicKey.asymmetricKeyDetails.modulusLength, 2048);
  t.true(client.checkPrivateKey(createPrivateKey(readFileSync(path('CLIENT_PRIVATE_KEY_FILE')))));
  t.is(statSync(path('CLIENT_PRIVATE_KEY_FILE')).mode & 0o777, 0o600);
});

test('a pod gets only what its labels ask for', async (t) => {
  const client = await issue((pod) => delete pod.metadata.labels['kuscia.secretflow/communication-role-server']);
  t.deepEqual([...client.draft.env.keys()].slice(1), [
    'CLIENT_CERT_FILE',
    'CLIENT_PRIVATE_KEY_FILE',
    'TRUSTED_CA_FILE',
  ]);
  t.deepEqual((await issue((pod) => delete pod.metadata.labels)).draft.mounts, []);
});

test("an image's own user and working folder reach the key, and the machine's users do not", async (t) => {
  const config = { User: '1000', WorkingDir: '/app' };
  const { path } = await issue((pod) => delete pod.spec.containers[0].workingDir, { config });
  t.is(statSync(path('SERVER_PRIVATE_KEY_FILE')).mode & 0o777, 0o644);
  t.is(statSync(dirname(path('SERVER_PRIVATE_KEY_FILE'))).mode & 0o777, 0o700);
});

test('a start that is tried again takes no further key, and no two containers share one', async (t) => {
  const { pod } = task({ name: 'psi' });
  const [own, other] = [draftsOf(pod).context, draftsOf(pod).context];
  const readKey = async (context, name) => {
    const { draft } = draftsOf(pod);
    await plugin.amendContainer({ ...draft, container: { ...draft.container, name } }, context);
    return readFileSync(draft.mounts.find(({ containerPath }) => containerPath.endsWith('.key')).hostPath, 'utf8');
  };
  const first = await readKey(own, 'a');
  t.is(await readKey(own, 'a'), first);
  t.not(await readKey(own, 'b'), first);
  t.not(await readKey(other, 'a'), first);
});

test('a forwarded pod gets a Secret, beside any of its own with that name', async (t) => {
  const { forwarded, context } = draftsOf(task({ name: 'psi' }).pod);
  forwarded.secrets.set('certs', 'own');
  await plugin.amendForwardedPod(forwarded, context);
  t.is(forwarded.secrets.get('certs'), 'own');
  t.is(Object.keys(forwarded.secrets.get('issued-certs').data).length, 5);
  t.like(forwarded.pod.spec.containers[0].volumeMounts[1], { name: 'issued-certs', mountPath: '/app/kuscia/certs' });
});

test('the pool makes keys ahead of need, hands each out once, and outlives a failure', async (t) => {
  const made = [];
  const settle = () => new Promise(setImmediate);
  const generate = () => new Promise<any>((resolve, reject) => made.push({ resolve, reject }));
  const pool = new KeyPool(2, new AbortController().signal, { generate, maxAtOnce: 1 });
  for (const key of ['a', 'b']) {
    made.shift().resolve(key);
    await settle();
  }
  t.is(made.length, 0);
  t.deepEqual([await pool.take(), await pool.take()], ['b', 'a']);
  const failing = pool.take();
  made.shift().reject(new Error('no entropy'));
  await t.throwsAsync(failing, { message: 'no entropy' });
  const waiting = pool.take();
  made.shift().resolve('c');
  t.is<unknown, string>(await waiting, 'c');
});

test('the pool makes spares one at a time, and several keys at once while a pod waits', async (t) => {
  const made = [];
  const generate = () => new Promise<any>((resolve) => made.push(resolve));
  const pool = new KeyPool(8, new AbortController().signal, { generate, maxAtOnce: 3 });
  t.is(made.length, 1);
  const waiting = pool.take();
  t.is(made.length, 3);
  for (const key of ['a', 'b', 'c']) made.shift()(key);
  t.is<unknown, string>(await waiting, 'a');
  await new Promise(setImmediate);
  t.is(made.length, 1);
});

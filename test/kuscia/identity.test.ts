import { createPrivateKey, generateKeyPairSync, sign, X509Certificate } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { UserError } from '../../src/errors/errors.js';
import { loadIdentity } from '../../src/kuscia/identity.js';
import { generateRsaKey } from '../../src/kuscia/key-pool.js';
import { createAuthority } from '../support/certificates.js';
import { temporaryFolder } from '../support/folders.js';
import { suite } from '../support/suite.js';

const test = suite('openssl');
const { privatePem, publicKey } = await generateRsaKey();
const base64 = (text) => Buffer.from(text).toString('base64');
const load = (changes = {}, text = base64(privatePem)) =>
  loadIdentity({
    domainId: 'alice',
    certsFolder: temporaryFolder(),
    keyData: { text, origin: 'domainKeyData in kuscia.yaml' },
    mayMakeKey: false,
    protocol: 'MTLS',
    ...changes,
  });

test('the CA and the token are made as Kuscia makes them, kept private, and used again', async (t) => {
  const certsFolder = temporaryFolder();
  const { authority, token } = await load({ certsFolder });
  const ca = new X509Certificate(readFileSync(join(certsFolder, 'ca.crt')));
  t.like(ca, { subject: 'CN=alice', serialNumber: '01', ca: true });
  t.true(ca.verify(ca.publicKey));
  t.is(new Date(ca.validTo).getFullYear() - new Date().getFullYear() >= 49, true);
  t.is(token, sign('sha256', Buffer.from('alice'), privatePem).toString('base64').slice(0, 32));
  for (const file of ['ca.key', 'token']) t.is(statSync(join(certsFolder, file)).mode & 0o777, 0o600);
  t.is((await load({ certsFolder })).authority.pem, authority.pem);
});

test('the key may be PKCS#8, wrapped, unpadded, saved on Windows, bare PEM or a file', async (t) => {
  const key = createPrivateKey(privatePem);
  for (const text of [
    base64(key.export({ type: 'pkcs8', format: 'pem' })),
    base64(privatePem).replace(/=/g, '').replace(/.{76}/g, '$&\n'),
    base64(`\ufeff${privatePem.replaceAll('\n', '\r\n')}`),
    privatePem,
  ]) {
    t.true((await load({}, text)).key.equals(key));
  }
  const certsFolder = temporaryFolder({ 'domain.key': privatePem, token: 'as written\n' });
  t.like(await load({ certsFolder, keyData: undefined }), { token: 'as written\n', keyData: '' });
  t.is((await load({ certsFolder, protocol: 'NOTLS' })).token, '');
});

test('only a domain that may make its key gets one', async (t) => {
  await t.throwsAsync(load({ keyData: undefined }), { instanceOf: UserError, message: /set domainKeyData/ });
  t.is((await load({ keyData: undefined, mayMakeKey: true })).key.asymmetricKeyType, 'rsa');
});

test("the operator's CA signs, and pods never get a key that shares its file", async (t) => {
  const ca = createAuthority();
  const both = join(temporaryFolder({ both: ca.key + ca.cert }), 'both');
  const { authority } = await load({ caCertFile: both, caKeyFile: both });
  t.is(authority.pem, ca.cert);
  const issued = new X509Certificate(authority.issue({ commonName: 'a', publicKey, usage: 'client', validDays: 1 }));
  const issuer = new X509Certificate(ca.cert);
  t.true(issued.checkIssued(issuer) && issued.verify(issuer.publicKey));
});

test('a key that does not match its certificate stops the start with both names', async (t) => {
  const [one, other] = [createAuthority(), createAuthority()];
  const { message } = await t.throwsAsync(load({ caCertFile: one.certFile, caKeyFile: other.keyFile }));
  t.true(message.includes(one.certFile) && message.includes(other.keyFile));
  await t.throwsAsync(load({ caCertFile: one.certFile }), { message: /does not match its key domainKeyData in/ });
});

test('what is wrong with a key is said without quoting it', async (t) => {
  const pem = (key, more = {}) => base64(key.export({ type: 'pkcs8', format: 'pem', ...more }));
  for (const [text, message] of [
    [base64(privatePem).slice(0, 900), /^domainKeyData in kuscia.yaml does not hold a whole private key/],
    [pem(generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey), /not an RSA key/],
    [pem(createPrivateKey(privatePem), { cipher: 'aes-128-cbc', passphrase: 'word' }), /has a passphrase/],
  ] as const) {
    const error = await t.throwsAsync(load({}, text), { instanceOf: UserError, message });
    t.false(error.message.includes(text.slice(50, 70)));
  }
  await t.throwsAsync(load({ caCertFile: join(temporaryFolder(), 'none.crt') }), {
    message: /cannot read .*none\.crt/,
  });
});

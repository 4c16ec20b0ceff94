import { generateKeyPairSync, X509Certificate } from 'node:crypto';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Ajv2020 } from 'ajv/dist/2020.js';
import test from 'ava';
import { execa } from 'execa';
import * as v from 'valibot';
import { packageFile } from '../../../src/host/package.js';
import { createSelfSignedAuthority } from '../../../src/pki/authority.js';
import { PREDICATE_TYPE, Statement } from '../../../src/seal/receipts/statement.js';
import { verifyChain } from '../../../src/seal/receipts/verify.js';
import { temporaryFolder } from '../../support/folders.js';
import { suite } from '../../support/suite.js';
import { everyFact, numbers, range, TestNode } from './support.js';

const isValid = new Ajv2020().compile(JSON.parse(readFileSync(packageFile('docs/receipt-v1.schema.json'), 'utf8')));
const readPayloads = (node: TestNode) =>
  node.read((reader) => [...reader.readAll()].map(({ envelope }) => JSON.parse(atob(envelope.payload))));

test('the published schema accepts real receipts, and agrees with the code on every field', async (t) => {
  const node = new TestNode();
  await node.add('never-started');
  await node.log.append('run', everyFact);
  const [bare, full] = await readPayloads(node);
  t.true(isValid(bare) && isValid(full), JSON.stringify(isValid.errors));
  t.like(bare.subject, [{ name: 'never-started', annotations: { kind: 'run' } }]);

  const vary = (parent, path: string) => {
    for (const [key, value] of Object.entries(parent)) {
      for (const other of [undefined, null, 'text', -1, 0, 1.5, true, [], {}]) {
        parent[key] = other;
        t.is(isValid(full), v.is(Statement, full), `${path}.${key} = ${JSON.stringify(other)}`);
      }
      parent[key] = value;
      if (typeof value === 'object') vary(value, `${path}.${key}`);
    }
  };
  vary(full, '');
});

test('refusals past the limit are counted', async (t) => {
  const node = new TestNode();
  await node.add('a', {
    refused: range(1, 130).map((n) => ({ kind: 'dns', target: `n${n}`, count: 2 })),
    refusedOmitted: 5,
  });
  const [{ predicate }] = await readPayloads(node);
  t.deepEqual([predicate.refused.length, predicate.refusedOmitted], [100, 65]);
});

test('a log as version 1 stored it verifies, is searched and goes on', async (t) => {
  const node = new TestNode();
  cpSync(packageFile('test/seal/receipts/stored-v1'), node.paths.folder, { recursive: true });
  t.like(verifyChain(node.paths), { count: 2, breakCount: 0, pruned: { number: 1 } });
  t.deepEqual(await node.read((reader) => numbers(reader.findFile('input', { names: ['data/customers.csv'] }))), [2]);
  t.deepEqual([await node.add('first'), await node.add('new')], [1, 4]);
  t.like(verifyChain(node.paths), { count: 3, breakCount: 0 });
});

suite('root', 'cosign')('cosign verifies an exported receipt against its output, and refuses a change', async (t) => {
  // As in a domain, the CA has an RSA key.
  const { privateKey: key, publicKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  const pem = createSelfSignedAuthority('bob', key, publicKey.export({ type: 'spki', format: 'der' }));
  const node = new TestNode();
  node.authority = { certificate: new X509Certificate(pem), key };
  await node.log.append('run', everyFact);
  const envelope = JSON.parse((await node.cli('export', 'psi-0')).stdout);
  const cwd = temporaryFolder({
    'answer.csv': '42\n',
    'other.csv': '43\n',
    'receipt.json': JSON.stringify(envelope),
    'changed.json': JSON.stringify({ ...envelope, payload: btoa(atob(envelope.payload).replace('alice', 'carol')) }),
    'new.pub': (await node.cli('key', '--replace')).stdout,
  });
  writeFileSync(join(cwd, 'node.pub'), (await node.cli('key', 'psi-0')).stdout);
  const cosign = (receipt: string, key: string, output: string) => {
    const flags = ['--signature', receipt, '--key', key, '--type', PREDICATE_TYPE, '--insecure-ignore-tlog'];
    // Or it would look for Sigstore's roots on the internet.
    const env = { HOME: cwd, TUF_MIRROR: `file://${cwd}` };
    return execa('cosign', ['verify-blob-attestation', ...flags, output], { cwd, env, reject: false });
  };
  const good = await cosign('receipt.json', 'node.pub', 'answer.csv');
  t.is(good.exitCode, 0, good.stderr);
  t.regex(good.stderr, /Verified OK/);
  for (const [args, message] of [
    [['receipt.json', 'node.pub', 'other.csv'], /no matching subject digest/],
    [['changed.json', 'node.pub', 'answer.csv'], /accepted signatures do not match/],
    [['receipt.json', 'new.pub', 'answer.csv'], /accepted signatures do not match/],
  ]) {
    const { exitCode, stderr } = await cosign(...args);
    t.not(exitCode, 0);
    t.regex(stderr, message);
  }
});

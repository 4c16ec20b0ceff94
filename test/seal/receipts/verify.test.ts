import { execFileSync } from 'node:child_process';
import { createPrivateKey, createPublicKey, X509Certificate } from 'node:crypto';
import { copyFileSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { sha256 } from '../../../src/host/sha256.js';
import { Authority } from '../../../src/pki/authority.js';
import { computeKeyId, IN_TOTO, parseReceipt, signEnvelope } from '../../../src/seal/receipts/envelope.js';
import { locateSegment } from '../../../src/seal/receipts/segments.js';
import { createChecker } from '../../../src/seal/receipts/trust.js';
import { verifyChain } from '../../../src/seal/receipts/verify.js';
import { createAuthority } from '../../support/certificates.js';
import { suite } from '../../support/suite.js';
import { TestNode, toAuthority } from './support.js';

const test = suite('openssl');

const readLines = (node: TestNode) => readFileSync(locateSegment(node.paths, 1), 'utf8').trimEnd().split('\n');

async function createNode(count = 4) {
  const node = new TestNode();
  await node.fill(1, count);
  return node;
}

/** The same receipt, as the holder of another key would sign it. */
function signAgain(line: string, keyPem: string, certificate: string, change = (_predicate) => {}) {
  const { statement } = parseReceipt(line);
  const privateKey = createPrivateKey(keyPem);
  statement.predicate.node.certificate.sha256 = sha256(certificate);
  change(statement.predicate);
  const signer = { privateKey, certificate, keyId: computeKeyId(createPublicKey(privateKey)) };
  return JSON.stringify(signEnvelope(IN_TOTO, Buffer.from(JSON.stringify(statement)), signer));
}

const readKey = ({ paths }: TestNode) => [
  readFileSync(paths.privateKey, 'utf8'),
  readFileSync(paths.certificate, 'utf8'),
];

test('every changed byte of a log is caught', async (t) => {
  const node = await createNode(1);
  const path = locateSegment(node.paths, 1);
  const whole = readFileSync(path);
  const missed = [...whole.keys()].filter((at) => {
    writeFileSync(path, Buffer.from(whole).fill(whole[at] ^ 1, at, at + 1), { flag: 'r+' });
    return node.breaks().length === 0;
  });
  t.deepEqual(missed, []);
});

for (const [title, change, message] of [
  ['a removed receipt', (lines) => lines.splice(1, 1), 'line 2: receipt 2 is missing before receipt 3'],
  ['a removed start', (lines) => lines.splice(0, 2), 'line 1: receipts 1 to 2 are missing before receipt 3'],
  ['a repeated receipt', (lines) => lines.splice(2, 0, lines[1]), 'line 3: receipt 2 is repeated or out of order'],
  ['a reordering', (lines) => lines.splice(1, 2, lines[2], lines[1]), 'line 2: receipt 2 is missing before receipt 3'],
  ['a stray line', (lines) => lines.splice(1, 0, '{}'), 'line 2 is not a receipt: payloadType is missing or invalid'],
] as [string, (lines: string[]) => unknown, string][]) {
  test(`${title} is the first break`, async (t) => {
    const node = await createNode();
    node.edit(change);
    t.is(node.breaks()[0], `000000000001.jsonl, ${message}`);
  });
}

test("a receipt that was rewritten is caught: by its key if that is foreign, and else by the next or the Node's digest", async (t) => {
  const [node, other] = [await createNode(), await createNode()];
  const lines = readLines(node);
  const { head } = verifyChain(node.paths);
  const fail = (predicate) => Object.assign(predicate, { outcome: 'Failed' });
  const replace = (at: number, line: string) => node.edit((all) => all.splice(0, 4, ...lines.with(at, line)));

  replace(3, signAgain(lines[3], ...readKey(other)));
  t.regex(node.breaks().join(), /line 4: receipt 4 is signed by a foreign key/);
  replace(1, signAgain(lines[1], ...readKey(node), fail));
  t.regex(node.breaks().join(), /line 3: receipt 3 follows another receipt 2 than the log holds$/);
  replace(3, signAgain(lines[3], ...readKey(node), fail));
  t.deepEqual(node.breaks(), []);
  t.regex(verifyChain(node.paths, { expected: head }).breaks.join(), /^receipt 4 does not have the given digest/);
});

test("only the node's key can declare a log pruned", async (t) => {
  const [node, other] = [await createNode(), await createNode()];
  await other.log.pruneThrough(parseReceipt(readLines(node)[1]));
  copyFileSync(other.paths.pruned, node.paths.pruned);
  node.edit((lines) => lines.splice(0, 2));
  t.is(node.breaks()[0], "pruned.json is not signed by this node's key");
});

test('the chain outlasts a new key, after which the old one signs nothing', async (t) => {
  const node = await createNode(2);
  const oldKey = readKey(node);
  await node.log.pruneThrough(parseReceipt(readLines(node)[0]));
  await new TestNode(node.root).log.replaceKey();
  await node.fill(3, 3);
  t.not(readKey(node)[0], oldKey[0]);
  t.is(statSync(node.paths.privateKey).mode & 0o777, 0o600);
  t.like(verifyChain(node.paths), { count: 2, breakCount: 0 });
  node.edit((lines) => lines.splice(1, 1, signAgain(lines[1], ...oldKey)));
  t.regex(node.breaks().join(), /receipt 3 is signed by a key that the node did not use at that point/);
});

test('a damaged key is reported and kept, and receipts go on', async (t) => {
  const node = await createNode(1);
  writeFileSync(node.paths.privateKey, 'damaged');
  await node.fill(2, 2);
  t.regex(node.warnings.join(), /key.pem holds no P-256 private key/);
  t.true(readdirSync(node.paths.folder).some((name) => name.startsWith('key.pem.damaged')));
  t.like(verifyChain(node.paths), { count: 2, breakCount: 0 });
});

test('the chain outlasts a CA that is renewed with its key, and one with a new key', async (t) => {
  const [first, second] = [createAuthority(), createAuthority()];
  const renewed = execFileSync('openssl', ['x509', '-in', first.certFile, '-signkey', first.keyFile, '-days', '9'], {
    stdio: 'pipe',
  });
  const node = new TestNode();
  const against = (...pems) =>
    verifyChain(node.paths, { authorities: pems.map((pem) => new X509Certificate(pem)) }).breaks;

  node.authority = toAuthority(first);
  await node.fill(1, 1);
  t.regex(execFileSync('openssl', ['verify', '-CAfile', first.certFile, node.paths.certificate]).toString(), /OK/);
  node.authority = toAuthority({ ...first, cert: renewed.toString() });
  await node.fill(2, 2);
  node.authority = undefined;
  await node.fill(3, 3);
  t.deepEqual(against(renewed), []);
  node.authority = toAuthority(second);
  await node.fill(4, 4);
  t.deepEqual(against(renewed, second.cert), []);
  t.regex(against(renewed).join(), /^[^:]*line 4: receipt 4 is signed by a key that the given CA did not certify/);
});

test('a certificate that the CA gave to a pod signs no receipt', async (t) => {
  const [node, ca] = [await createNode(1), toAuthority(createAuthority())];
  const [key] = readKey(node);
  const publicKey = createPublicKey(key).export({ type: 'spki', format: 'der' });
  const check = (usage, unit: string, change?) => {
    const certificate = new Authority(ca.certificate, ca.key, '').issue({
      commonName: 'a',
      unit,
      publicKey,
      usage,
      validDays: 2,
    });
    return createChecker({ authorities: [ca.certificate] })(
      parseReceipt(signAgain(readLines(node)[0], key, certificate, change)),
    );
  };
  t.is(check('codeSigning', 'Skiff receipts'), undefined);
  t.regex(check('client', 'Skiff receipts'), /certified for another use/);
  t.regex(check('codeSigning', 'builds'), /certified for another use/);
  const backdate = (predicate) => Object.assign(predicate, { recordedAt: '2001-01-01T00:00:00Z' });
  t.regex(check('codeSigning', 'Skiff receipts', backdate), /outside its certificate's validity/);
});

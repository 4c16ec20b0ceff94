import { chownSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { runCommand } from '../../support/agent.js';
import { createAuthority } from '../../support/certificates.js';
import { temporaryFolder, writeFiles } from '../../support/folders.js';
import { suite } from '../../support/suite.js';
import { everyFact, facts, file, numbers, opened, TestNode, toAuthority } from './support.js';

const test = suite('openssl');

const list = async (node: TestNode, ...args: string[]) => JSON.parse((await node.cli('--json', ...args)).stdout);

/** A time after the receipts so far, and before the next. */
async function markTime() {
  await setTimeout(2);
  const time = new Date().toISOString();
  await setTimeout(2);
  return time;
}

test('receipts are listed by pod, task and time', async (t) => {
  const node = new TestNode();
  await node.log.append('first', everyFact);
  const time = await markTime();
  await node.log.append('second', facts('psi-0', { outcome: 'Failed' }));
  await node.add('other', { pod: { namespace: 'eve', name: 'psi-0', uid: 'u' } });
  for (const [args, expected] of [
    [[], [1, 2, 3]],
    [['bob/psi-0'], [1, 2]],
    [['psi'], [1]],
    [
      ['--since', time],
      [2, 3],
    ],
    [['psi-0', '--until', time, '--since', '1d'], [1]],
    [['--until', '1d'], []],
  ]) {
    t.deepEqual(numbers(await list(node, ...args)), expected, args.join(' '));
  }
  t.regex((await node.cli()).stdout, /^NUMBER .* PEERS\n1 +\S+Z +bob\/psi-0 +Succeeded +secretflow +3 +1 +1\n2 /);
  t.is(JSON.parse((await node.cli('show', 'bob/psi-0', '--json')).stdout).number, 2);
});

test('a file is followed back through the runs that made its inputs', async (t) => {
  const node = new TestNode();
  await node.add('stale', { outputs: [file('data/joined', 'old'), file('data/marker', '')] });
  await node.add('psi', { inputs: [opened('data/raw')], outputs: [file('data/joined')] });
  await node.add('twin', { outputs: [file('data/same-content', 'data/joined')] });
  await node.add('split', { inputs: [opened('data/joined'), opened('data/empty', '')], outputs: [file('data/part')] });
  await node.add('train', { inputs: [opened('data/renamed', 'data/part')], outputs: [file('data/model')] });
  await node.add('predict', { inputs: [{ ...file('data/model'), access: 'granted' }] });
  await node.add('later', { outputs: [file('data/joined')] });

  const lines = (await node.cli('--file', 'data/model')).stdout.split('\n').slice(1);
  t.deepEqual(
    lines.map((line) => line.split(/ {3,}/)).map((cells) => `${cells[2]} ${cells[5]}`),
    [
      'bob/psi made its source data/joined',
      'bob/split made its source data/renamed',
      'bob/train made data/model',
      'bob/predict was granted data/model',
    ],
  );
  writeFiles(node.root, { copy: 'data/model' });
  for (const path of ['var/storage/data/model', 'copy']) {
    t.deepEqual(numbers(await list(node, '--file', join(node.root, path))), [2, 4, 5, 6]);
  }
});

test('show tells what ran, on what, with whom and how', async (t) => {
  const node = new TestNode();
  await node.log.append('run', everyFact);
  const { stdout, exitCode } = await node.cli('show', '--number', '1');
  t.is(exitCode, 0);
  for (const line of [
    /^Finished +2025-01-02T15:05:35Z \(1m30.5s\)$/m,
    /^Not enforced +network$/m,
    /^ {2}app +example.test\/psi:1 +sha256:\w{16} +exit 0, Completed, 12.5 s of processor, 3.0 MB at peak$/m,
    /^ {2}data\/notes.txt .* granted; not known if opened; changed since the start$/m,
    /^Outputs\n {2}data\/answer.csv +3 B +sha256:084c799cd551dd1d$/m,
    /^ {2}psi-0-spu.alice.svc:80 +2 connections +2.0 KB sent +100 B received$/m,
    /^ {2}apiserver.master.svc +http +3 times\n {2}and 7 more/m,
  ]) {
    t.regex(stdout, line);
  }
});

test('an exported receipt is verified on a machine with no node', async (t) => {
  const [ca, node] = [createAuthority(), new TestNode()];
  node.authority = toAuthority(ca);
  await node.log.append('run', everyFact);
  const receipt = (await node.cli('export', 'psi-0')).stdout;
  const envelope = JSON.parse(receipt);
  const cwd = temporaryFolder({
    'receipt.json': receipt,
    'edited.json': `\ufeff${JSON.stringify(envelope, undefined, 2).replaceAll('\n', '\r\n')}`,
    'changed.json': JSON.stringify({ ...envelope, payload: btoa(atob(envelope.payload).replace('alice', 'carol')) }),
    'node.pub': (await node.cli('key')).stdout,
    'ca.crt': ca.cert,
    'foreign.crt': createAuthority().cert,
    answer: '42\n',
    input: 'data/customers.csv',
  });
  for (const [line, code, message] of [
    ['receipt.json --ca ca.crt --file answer', 0, /^answer is its output data\/answer.csv.$/m],
    ['edited.json --key node.pub', 0, /is intact/],
    ['- --ca foreign.crt --ca ca.crt', 0, /is intact/],
    [
      'receipt.json --ca ca.crt --file input',
      1,
      /^agent: this run did not make input: it is the input data\/customers.csv$/,
    ],
    ['receipt.json --ca ca.crt --file answer --file ca.crt', 1, /did not make ca.crt: the receipt names no output/],
    ['receipt.json --ca foreign.crt', 1, /a key that the given CA did not certify/],
    ['changed.json --ca ca.crt', 1, /^agent: changed.json was changed: its signature does not match$/],
    ['ca.crt --ca ca.crt', 1, /^agent: ca.crt is not a receipt .*: it is not valid JSON$/],
    ['receipt.json --ca answer', 2, /It holds no certificate/],
    ['receipt.json', 2, /say whom to trust/],
  ]) {
    const args = ['--root-dir', join(cwd, 'none'), 'receipts', 'verify', ...line.split(' ')];
    const { exitCode, stdout, stderr } = await runCommand(args, { cwd, input: receipt });
    t.is(exitCode, code, `${line}: ${stderr}`);
    t.regex(code === 0 ? stdout : stderr, message);
  }
  t.false(existsSync(join(cwd, 'none')));
});

test("the Node's digest shows a log that was cut short", async (t) => {
  const node = new TestNode();
  await node.fill(1, 3);
  const { head } = node.log;
  await node.fill(4, 4);
  t.like(await node.cli('verify', '--head', head), {
    exitCode: 0,
    stdout: `The chain is whole: 4 receipts, 1 to 4.\nIts head is ${node.log.head}`,
  });
  node.edit((lines) => lines.splice(2, 2));
  t.like(await node.cli('verify', '--head', head), {
    exitCode: 1,
    stderr: 'agent: the chain is broken:\nthe log was cut short: it ends at receipt 2, and once reached 3',
  });
});

test('pruning and a new key work while receipts are appended', async (t) => {
  const node = new TestNode();
  await node.fill(1, 5);
  const time = await markTime();
  t.is((await node.cli('prune', '--before', time, '--dry-run')).stdout, 'This would prune 5 receipts.');
  await node.fill(6, 6);
  let [last, isDone] = [6, false];
  const appending = (async () => {
    while (!isDone) await Promise.all([node.fill(++last, last), setTimeout(10)]);
  })();
  const [pruned, replaced] = await Promise.all([node.cli('prune', '--before', time), node.cli('key', '--replace')]);
  isDone = true;
  await appending;
  await node.fill(++last, last);
  t.is(pruned.stdout, 'Pruned 5 receipts; the log now begins with receipt 6.');
  t.is((await node.cli('key', `pod-${last}`)).stdout, replaced.stdout);
  t.not((await node.cli('key', 'pod-6')).stdout, replaced.stdout);
  t.like(JSON.parse((await node.cli('verify', '--json')).stdout), { whole: true, count: last - 5 });
});

test('damage is told by every command that meets it, and pruning does not hide it unasked', async (t) => {
  const node = new TestNode();
  await node.fill(1, 3);
  node.edit((lines) => lines.splice(1, 1, 'damaged'));
  const listed = await node.cli('--json');
  t.deepEqual([listed.exitCode, numbers(JSON.parse(listed.stdout))], [1, [1, 3]]);
  t.regex(listed.stderr, /is damaged, so this may be incomplete/);
  const report = await node.cli('report', '-o', '-');
  t.is(report.exitCode, 1);
  t.regex(report.stdout, /The chain is broken in 2 places[^]*line 2 is not a receipt/);
  t.regex((await node.cli('prune', '--before', '0s')).stderr, /nothing was pruned.*\n.*line 2 is not a receipt/);
  t.not(node.breaks().length, 0);
  t.like(await node.cli('prune', '--before', '0s', '--force'), { exitCode: 0 });
  t.deepEqual(node.breaks(), []);
});

test("others' text stays text in terminals and in the report", async (t) => {
  const text = '"\'><script>x</script>\u001b[2J\u009b\u202e\nforged';
  const node = new TestNode();
  const made = file(text);
  await node.add('a', {
    pod: { namespace: text, name: text, uid: text },
    task: { id: text, initiator: text },
    approval: { name: text },
    containers: [{ name: text, image: text, imageDigest: text, reason: text, restartCount: 0 }],
    inputs: [opened(text, 'before')],
    outputs: [made],
    peers: [{ destination: text, connections: 1, bytesSent: 1, bytesReceived: 1 }],
    refused: [{ kind: text, target: text, count: 1 }],
  });
  writeFiles(node.root, { 'receipt.json': (await node.cli('export', '--number', '1')).stdout });
  const commands = [
    ['--file', text],
    ['--json'],
    ['show', '--number', '1'],
    ['verify', join(node.root, 'receipt.json')],
    ['report', '-o', '-'],
  ];
  for (const args of commands) {
    const { stdout } = await node.cli(...args);
    t.true(stdout.includes('\\u001b[2J\\u009b\\u202e\\nforged'), args[0]);
    t.false(
      ['\u001b', '\u009b', '\u202e', '\nforged'].some((raw) => stdout.includes(raw)),
      args[0],
    );
    if (args[0] === 'report') t.notRegex(stdout, /<script|"'>/);
  }
  t.is((await list(node))[0].predicate.pod.name, text);
});

test('the report covers its period, draws the lineage and needs nothing from outside', async (t) => {
  const node = new TestNode();
  await node.add('too-old');
  const time = await markTime();
  await node.log.append('run', everyFact);
  await node.add('train', {
    inputs: [opened('data/answer.csv', '42\n')],
    outputs: [file('data/model')],
    peers: everyFact.peers,
  });
  const path = join(node.root, 'report.html');
  t.like(await node.cli('report', '--since', time, '-o', path), { exitCode: 0, stdout: `Wrote ${path}, with 2 runs.` });
  const page = readFileSync(path, 'utf8');
  t.notRegex(page, /too-old|src=|url\(|href="[^#]/);
  t.regex(page, /Receipts of node-a[^]*The chain is whole: 3 receipts/);
  t.regex(page, /alice.svc:80<\/td><td>4<\/td><td>4.0 KB</);
  t.deepEqual(
    [...page.matchAll(/ (\d+)\)"><title>(.*?)</g)].map(([, top, label]) => `${Math.round(top / 76)} ${label}`),
    [
      '0 data/customers.csv',
      '0 data/notes.txt',
      '0 data/gone.csv',
      '1 psi-0',
      '2 data/answer.csv',
      '3 train',
      '4 data/model',
    ],
  );
});

test('a mistake gets one clear line, and never passes for success', async (t) => {
  const [node, empty] = [new TestNode(), new TestNode()];
  await node.add('a');
  for (const [where, line, code, message] of [
    [empty, 'verify', 1, /holds no receipts; .* --root-dir$/],
    [node, 'verfy', 1, /pod verfy has no receipt/],
    [node, 'show --number 2', 1, /^agent: there is no receipt 2;.*$/],
    [node, 'export', 2, /name either a pod or a --number/],
    [node, 'prune --before 2025-02-30', 2, /Write an age such as 30d/],
    [node, 'prune --before 01/02/2025', 2, /Write an age such as 30d/],
    [node, 'verify --head 12', 2, /NUMBER@sha256:DIGEST/],
  ]) {
    const { exitCode, stderr } = await where.cli(...line.split(' '));
    t.is(exitCode, code, line);
    t.regex(stderr, message);
  }
});

suite('root')('root does not leave files that a rootless agent cannot read', async (t) => {
  const node = new TestNode();
  await node.add('a');
  chownSync(node.paths.folder, 1000, 1000);
  t.regex((await node.cli('key', '--replace')).stderr, /belongs to user 1000; run this as that user/);
  t.like(await node.cli('verify'), { exitCode: 0 });
});

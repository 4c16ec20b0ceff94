// What a receipt says that a task read.
import { startControlPlane } from '../support/control-plane.js';
import { sealedNeeds, startSealedNode } from '../support/sealed.js';
import { suite } from '../support/suite.js';

const test = suite(...sealedNeeds);
let plane;
let node;

test.before(async () => {
  plane = await startControlPlane();
  node = await startSealedNode(plane);
  const names = [
    'data/a.csv',
    'data/b.csv',
    'data/deep/c d.csv',
    'data/deep/e.csv',
    'keys/k',
    'keys/l',
    'db/f',
    'db/g',
  ];
  node.own(Object.fromEntries(names.map((name) => [name, name])));
});

test.after.always(async () => {
  await node?.close();
  await plane?.close();
});

async function listInputs(script, grants) {
  const { name } = await node.run(script, grants);
  await node.agent.waitUntil('its receipt', async () => !(await node.cli(['receipts', 'export', name])).failed);
  const { payload } = JSON.parse(await node.must(['receipts', 'export', name]));
  const { inputs } = JSON.parse(Buffer.from(payload, 'base64').toString()).predicate;
  return inputs.map(({ access, name }) => `${access} ${name}`);
}

const PAIR = ['--read', 'data', '--create', 'data'];

test('only the files that were opened are inputs, each once', async (t) => {
  const script =
    'cd $S; ls -lR data; cat data/a.csv data/a.csv "data/deep/c d.csv" keys/k >data/tmp; mv data/tmp data/out';
  t.deepEqual(await listInputs(script, [...PAIR, '--read', 'keys/k', '--read', 'keys/l']), [
    'opened data/a.csv',
    'opened data/deep/c d.csv',
    'opened keys/k',
  ]);
});

test('a file that is renamed before it is opened is still an input', async (t) => {
  t.deepEqual(await listInputs('cd $S/data; mv b.csv x; cat x; exit 1', PAIR), ['granted data/b.csv']);
});

test('what may be changed in place is only granted', async (t) => {
  t.deepEqual(await listInputs('cat $S/db/f', ['--write', 'db', '--read', 'keys']), ['granted db/f', 'granted db/g']);
});

test('a task that may mount is not trusted to be watched', async (t) => {
  t.deepEqual(await listInputs('cat $S/keys/l', ['--read', 'keys', '--allow', 'unconfined']), [
    'granted keys/k',
    'granted keys/l',
  ]);
});

import { mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { pino } from 'pino';
import { formatApproval, parseApproval } from '../../../src/seal/approval/approval.js';
import { ApprovalStore } from '../../../src/seal/approval/store.js';
import { temporaryFolder, writeFiles } from '../../support/folders.js';
import { waitFor } from '../../support/wait.js';
import { approval, changed, read } from './requests.js';

const { request } = await read(changed());
const {
  name: _,
  digest: __,
  ...fields
} = await approval('a', {
  fingerprint: request.fingerprint,
  app: request.app,
  peers: ['bob'],
  read: ['data'],
  allow: ['exec'],
});
const text = formatApproval(fields);
const findLine = (part: string) => text.slice(0, text.indexOf(part)).split('\n').length;
const select = async (store: ApprovalStore) => (await store.select(request, undefined)).approval?.name;

function openStore(files: Record<string, string>) {
  const folder = join(temporaryFolder(), 'approvals');
  mkdirSync(folder);
  writeFiles(folder, files);
  const changes: string[][] = [];
  const store = new ApprovalStore(folder, pino({ enabled: false }), (fingerprints) => changes.push([...fingerprints]));
  return { folder, store, changes };
}

const DAMAGE: [what: string, from: string, to: string, at: string, message: RegExp][] = [
  ['an unknown right', '"exec"', '"root"', '"exec"', /allow\.0: must be one of domain-key/],
  ['a path outside the data', '"data"', '"../etc"', '"data"', /read\.0: \.\.\/etc is outside the data folder/],
  ['a mistyped field', '"reach"', '"expires"', '"reach"', /expires: an approval has no such field/],
  ['a date with no time', '2025-01-01T00:00:00Z', '2025-01-01', '"approvedAt"', /must be a time such as/],
  ['an edited app', '"-c"', '"-x"', '"fingerprint"', /an app cannot be edited/],
  ['a later format', '"version": 1', '"version": 2', '"version"', /newer/],
  ['a stray bracket', '"reach": []', '"reach": [}', '"reach"', /./],
];

for (const [what, from, to, at, message] of DAMAGE)
  test(`a file with ${what} approves nothing, is reported with its line, and leaves the others working`, async (t) => {
    const { folder, store } = openStore({ 'a.json': text.replace(from, to) });
    t.is(await select(store), undefined);
    const [fault] = store.faults;
    t.true(fault.startsWith(`${folder}/a.json:${findLine(at)}:`), fault);
    t.regex(fault, message);
    writeFiles(folder, { 'b.json': text });
    await store.scan();
    t.is(await select(store), 'b');
  });

test('a file that is cut short anywhere approves nothing', async (t) => {
  for (let length = 0; length < text.trimEnd().length; length += 37)
    await t.throwsAsync(parseApproval('a', 'a.json', Buffer.from(text.slice(0, length))), { message: /^a\.json:\d+:/ });
});

test('a file reads the same however an editor saved it', async (t) => {
  const forms = [`\uFEFF${text}`, text.replaceAll('\n', '\r\n'), text.replace('"exec"', '"exec",')].map((form) =>
    Buffer.from(form),
  );
  for (const content of [...forms, Buffer.from(`\uFEFF${text}`, 'utf16le')])
    t.like(await parseApproval('a', 'a.json', content), fields);
});

test('an approval that was edited or removed is not used, though nothing has told the store', async (t) => {
  const { folder, store } = openStore({ 'a.json': text, '.a.json.swp': 'x', 'README.md': 'x' });
  t.is(await select(store), 'a');
  t.deepEqual(store.faults, []);
  writeFileSync(join(folder, 'a.json'), text.replace('"bob"', '"carol"'));
  t.is(await select(store), undefined);
  writeFiles(folder, { 'b.json': text });
  await store.scan();
  t.is(await select(store), 'b');
  rmSync(join(folder, 'b.json'));
  t.is(await select(store), undefined);
});

test('the store follows a folder that is replaced, and tells when a damaged file goes', async (t) => {
  const { folder, store, changes } = openStore({ 'damaged.json': '{' });
  const stop = new AbortController();
  t.teardown(() => stop.abort());
  void store.follow(stop.signal);
  await waitFor('the first scan', () => store.faults.length === 1);
  renameSync(folder, `${folder}.old`);
  mkdirSync(folder);
  await waitFor('the new folder', () => changes.length === 1);
  writeFiles(folder, { 'a.json': text });
  await waitFor('the approval', () => store.get('a'));
  t.deepEqual(changes, [[], [request.fingerprint]]);
});

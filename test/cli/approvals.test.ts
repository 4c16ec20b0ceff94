// The owner's commands, on a node whose agent has never run.
import { existsSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { stringify } from 'yaml';
import { formatSections } from '../../src/cli/approvals/describe.js';
import { runCommand } from '../support/agent.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { archiveFile, imageOf } from '../support/images.js';
import { appImage } from '../support/kuscia.js';

const images = archiveFile({ 'engine:1': imageOf([[{ path: 'engine', content: '1' }]]) });

async function createNode(files: Record<string, string> = {}, { withImage = true } = {}) {
  const root = temporaryFolder({
    'kuscia.yaml': 'mode: lite\ndomainID: alice\nruntime: runp\nimage: {pullPolicy: local}\n',
    'var/storage/data/a.csv': '',
    'app.yaml': stringify(appImage({ name: 'engine' })),
    ...files,
  });
  const folder = join(root, 'etc/approvals');
  const cli = (words: string, input = '') =>
    runCommand(['--root-dir', root, '--config', 'kuscia.yaml', ...words.split(' ')], { cwd: root, input });
  if (withImage) await cli(`image load -i ${images}`);
  return {
    root,
    cli,
    stored: () => (existsSync(folder) ? readdirSync(folder) : []),
    read: (name: string) => JSON.parse(readFileSync(join(folder, `${name}.json`), 'utf8')),
  };
}

test('an app is shown, asked about, stored, extended, compared, listed and revoked', async (t) => {
  const { root, cli, stored, read } = await createNode({
    'next.yaml': stringify(appImage({ name: 'engine', script: 'cat data' })),
  });
  const declined = await cli('approve -f app.yaml --read data', 'n\n');
  t.like(declined, { exitCode: 1, stderr: 'agent: nothing was approved; answer y, or add --yes' });
  t.regex(declined.stdout, /^Image +engine:1\n +sha256:\w{64}\nCommand +sh -c true\n/m);
  t.regex(declined.stdout, /^File +task-config.conf in configMap-1:\n +\| \{"task_id": "\{\{.TASK_ID\}\}"/m);
  t.regex(declined.stdout, /^It may +read data\n/m);
  t.deepEqual(stored(), []);

  await cli(`approve -f app.yaml --name psi --read ${root}/var/storage/data/ --for 30d`, 'y\n');
  const { expiresAt } = read('psi');
  t.is(Math.round((Date.parse(expiresAt) - Date.now()) / 86_400_000), 30);
  await cli('approve -f app.yaml --yes --peer bob,carol --allow messages');
  t.like(read('psi'), { read: ['data'], peers: ['bob', 'carol'], allow: ['messages'], expiresAt });

  t.regex((await cli('approve -f next.yaml --yes --name psi')).stderr, /psi is of another app/);
  t.regex(
    (await cli('approve -f next.yaml')).stdout,
    /differs from psi.*\n +\+ containers\[0\].args\[1\]: cat data\n +- containers\[0\].args\[1\]: true\n/,
  );

  writeFiles(root, {
    'etc/approvals/copy.json': JSON.stringify(read('psi')),
    'etc/approvals/bad.json': '{\n"read": [}',
  });
  const listed = await cli('approvals');
  t.regex(listed.stdout, /^psi +engine:1 +0 +- +\S+Z +--read data --peer bob --peer carol --allow messages$/m);
  t.regex(listed.stderr, /bad\.json:2:\d+: .* approves nothing/s);
  t.regex((await cli('revoke pis')).stderr, /did you mean psi\?/);
  t.like(await cli('revoke psi'), { exitCode: 0, stderr: 'agent: its app is still approved by copy' });
  t.deepEqual(stored().sort(), ['bad.json', 'copy.json']);
});

test('a list on standard input gives an approval for each role, though another AppImage lacks its image', async (t) => {
  const { cli, stored } = await createNode();
  const roles = appImage({ name: 'engine' });
  const [template] = roles.spec.deployTemplates;
  const host = appImage({ name: 'engine', script: 'serve' }).spec.deployTemplates[0];
  roles.spec.deployTemplates.push({ ...host, role: 'host' }, { ...template, role: 'guest' });
  const items = [appImage({ name: 'unused', image: 'absent:1' }), roles];
  const { exitCode, stderr } = await cli(
    'approve -f - --yes',
    stringify({ kind: 'List', items }, { aliasDuplicateObjects: false }),
  );
  t.is(exitCode, 1);
  t.regex(stderr, /^agent: left out: standard input:3:\d+: unused: .*absent:1/);
  t.is(stored().length, 2);
});

test('a bad flag or file is named, and nothing is stored', async (t) => {
  const app = stringify(appImage({ name: 'engine' }));
  const { root, cli, stored } = await createNode(
    { 'schema.json': '{"requird": ["op"]}', 'bad.yaml': app.replace('"true"', 'true') },
    { withImage: false },
  );
  symlinkSync('/etc', join(root, 'var/storage/link'));
  const refusals = {
    '--read ../../etc': /--read: \.\.\/\.\.\/etc is outside the data folder/,
    '--write link/passwd': /--write: link\/passwd leads through the link link/,
    '--create data/a.csv': /--create: data\/a.csv is a file/,
    '--allow mesages': /"mesages" is not a right; did you mean messages\?/,
    '--peer Bob': /--peer "Bob" is not a domain's ID/,
    '--reach datamesh': /datamesh/,
    '--input-schema schema.json': /--input-schema schema.json: .*requird/,
    '--name ../a': /cannot name a file/,
    '--for 9999999d': /at most 36500d/,
  };
  for (const [flags, message] of Object.entries(refusals))
    t.regex((await cli(`approve --images * --yes ${flags}`)).stderr, message);
  t.regex(
    (await cli('approve -f bad.yaml --yes')).stderr,
    /bad\.yaml:\d+:\d+: .*args\.1 must be text; put it in quotes/,
  );
  t.deepEqual(stored(), []);
});

test("the control plane's text stays text, stays off the margin, and is never cut without a word", (t) => {
  const format = (text: string, isFull = false) =>
    formatSections([['Input', [text]]], { width: 40, isFull }).split('\n');
  t.deepEqual(format('\x1b[2Ja\rb\u202e\nIt may     run'), [
    'Input      \\u001b[2Ja\\u000db\\u202e',
    '           It may     run',
  ]);
  t.deepEqual(format('数'.repeat(15)), [`Input      ${'数'.repeat(14)}`, '           数']);
  const padded = `true${'\n'.repeat(30)}rm data`;
  t.is(format(padded).at(-1), '(cut)      15 more lines; --full shows them');
  t.is(format(padded, true).at(-1), '           rm data');
});

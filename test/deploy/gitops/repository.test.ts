import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, renameSync, symlinkSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { execa } from 'execa';
import { prepareRemote } from '../../../src/deploy/gitops/remote.js';
import { Repository, type RepositoryOptions } from '../../../src/deploy/gitops/repository.js';
import { readRevision } from '../../../src/deploy/gitops/revision.js';
import { temporaryFolder, writeFiles } from '../../support/folders.js';
import { createRepository, gitSettings } from '../../support/git.js';
import { suite } from '../../support/suite.js';

const test = suite('git', 'ssh');

function open(url: string, options: Partial<RepositoryOptions> = {}): Promise<Repository> {
  return Repository.open({ ...gitSettings, url, folder: temporaryFolder(), ...options }, new AbortController().signal);
}

test('the wanted tag is followed if it is there at first, and nothing takes its place when it goes', async (t) => {
  const remote = await createRepository();
  const repository = await open(remote.url);
  await t.throwsAsync(repository.fetch(), { message: /neither the tag devops-sync nor the branch master/ });
  const tagged = await remote.push({}, 'refs/heads/master', 'refs/tags/devops-sync');
  await remote.push({});
  t.is(await repository.fetch(), tagged);
  await remote.git('tag', '--delete', 'devops-sync');
  await t.throwsAsync(repository.fetch(), { message: /no longer has refs\/tags\/devops-sync/ });
});

test('the default branch stays when an old master, a stale tag or another default appears, also after a restart', async (t) => {
  const remote = await createRepository();
  const old = await remote.push({}, 'refs/heads/main');
  const commit = await remote.push({}, 'refs/heads/main');
  await remote.git('symbolic-ref', 'HEAD', 'refs/heads/main');
  const folder = temporaryFolder();
  const repository = await open(remote.url, { folder });
  t.is(await repository.fetch(), commit);
  await remote.git('branch', 'master', old);
  await remote.git('tag', 'devops-sync', old);
  await remote.git('symbolic-ref', 'HEAD', 'refs/heads/master');
  t.is(await repository.fetch(), commit);
  t.is(await (await open(remote.url, { folder })).fetch(), commit);
  t.is(await (await open(remote.url, { folder, branch: 'master' })).fetch(), old);
});

test('a branch that is named wins over the tag', async (t) => {
  const remote = await createRepository();
  await remote.push({}, 'refs/tags/devops-sync');
  const commit = await remote.push({}, 'refs/heads/site');
  t.is(await (await open(remote.url, { branch: 'site' })).fetch(), commit);
  await t.throwsAsync((await open(remote.url, { branch: 'stie' })).fetch(), { message: /has no branch stie/ });
});

test('a remote that is itself a shallow clone is followed', async (t) => {
  const remote = await createRepository();
  await remote.push({ 'a.yaml': 'a' });
  const commit = await remote.push({ 'b.yaml': 'b' });
  const shallow = temporaryFolder();
  await remote.git('clone', '--bare', '--depth=1', `file://${remote.url}`, shallow);
  const repository = await open(shallow);
  const { files } = await readRevision(repository, await repository.fetch(), '.');
  t.like(files, [
    { path: 'a.yaml', commit },
    { path: 'b.yaml', commit },
  ]);
  await t.notThrowsAsync(repository.record(commit, 'note'));
});

test('a remote with SHA-256 object names is followed, also after a restart', async (t) => {
  const remote = await createRepository('remote.git', 'sha256');
  const commit = await remote.push({ 'a.yaml': 'a' });
  const folder = temporaryFolder();
  t.is(await (await open(remote.url, { folder })).fetch(), commit);
  const repository = await open(remote.url, { folder });
  t.like((await readRevision(repository, await repository.fetch(), '.')).files, [{ path: 'a.yaml', commit }]);
  await repository.record(commit, 'note');
  t.is(await remote.git('rev-parse', 'agent-sync^{}'), commit);
});

test('a clone over its limit is refused and removed, until the history is smaller', async (t) => {
  const remote = await createRepository();
  const small = await remote.push({ 'a.yaml': 'a' });
  const folder = temporaryFolder();
  const repository = await open(remote.url, { folder, maxBytes: 2 ** 20 });
  t.is(await repository.fetch(), small);
  await remote.push({ noise: randomBytes(2 ** 21).toString('base64') });
  for (let tries = 0; tries < 3; tries += 1) {
    await t.throwsAsync(repository.fetch(), { message: /larger than the limit of 1 MiB.*--git-max-size/ });
    t.deepEqual(readdirSync(join(folder, 'clone.git/objects/pack')), []);
  }
  await remote.git('update-ref', 'refs/heads/master', small);
  t.is(await repository.fetch(), small);
});

test('manifests over their total limit are refused before they are read', async (t) => {
  const remote = await createRepository();
  await remote.push(Object.fromEntries(Array.from({ length: 17 }, (_, n) => [`${n}.yaml`, '#'.repeat(2 ** 22)])));
  const repository = await open(remote.url);
  await t.throwsAsync(readRevision(repository, await repository.fetch(), '.'), { message: /10000 files and 64 MiB/ });
});

test('a revision holds the manifests below the path, each with its own last commit', async (t) => {
  const remote = await createRepository();
  const first = await remote.push({
    'env/a.yaml': 'a',
    'env/sub/é b.YML': 'b',
    'env/.ci.yml': '',
    'env/x.md': '',
    'c.yaml': '',
  });
  symlinkSync('/etc/hostname', join(remote.work, 'env/link.yaml'));
  const second = await remote.push({ 'env/a.yaml': 'new' });
  const repository = await open(remote.url);
  const { files } = await readRevision(repository, await repository.fetch(), './env/');
  t.deepEqual(
    files.map(({ path, commit, content }) => [path, commit, String(content)]),
    [
      ['env/a.yaml', second, 'new'],
      ['env/link.yaml', second, 'UserError: env/link.yaml: symbolic links are not followed; commit the file itself'],
      ['env/sub/é b.YML', first, 'b'],
    ],
  );

  await remote.push({ 'env/sub/é b.YML': null });
  const emptied = await repository.fetch();
  await t.throwsAsync(readRevision(repository, emptied, 'env/sub'), { message: /has no folder env\/sub/ });
  await t.throwsAsync(readRevision(repository, emptied, 'evn'), { message: /has no folder evn/ });
  await remote.push({ 'env/sub/.keep': '' });
  t.deepEqual((await readRevision(repository, await repository.fetch(), 'env/sub')).files, []);
});

test('a folder that became a link does not pass for an empty one', async (t) => {
  const remote = await createRepository();
  await remote.push({ 'env/sub/a.yaml': 'a' });
  renameSync(join(remote.work, 'env'), join(remote.work, 'moved'));
  symlinkSync('moved', join(remote.work, 'env'));
  await remote.push({});
  const repository = await open(remote.url);
  const commit = await repository.fetch();
  for (const folder of ['env', 'env/sub']) {
    await t.throwsAsync(readRevision(repository, commit, folder), { message: /^env is a link/ });
  }
  const { files } = await readRevision(repository, commit, '.');
  t.regex(String(files[0].content), /env: symbolic links are not followed/);
});

test("the result is recorded under the agent's name, beside another node's notes", async (t) => {
  const remote = await createRepository();
  const [one, other] = [await open(remote.url), await open(remote.url)];
  const first = await remote.push({});
  await one.record(await one.fetch(), 'first');
  const second = await remote.push({});
  await other.record(await other.fetch(), 'second');
  t.is(
    await remote.git('log', '--notes=choerodon', '--format=%H %N', 'agent-sync'),
    `${second} second\n\n${first} first\n`,
  );
  t.is(
    await remote.git('tag', '--format=%(taggername) %(taggeremail) %(subject)'),
    'Node <node@example.com> Sync pointer',
  );

  const before = await remote.git('show-ref');
  await one.record(await one.fetch(), 'second');
  t.is(await remote.git('show-ref'), before);
});

test('names that start with a dash or hold shell characters are data', async (t) => {
  const odd = (name: string) => `--${name}=$(id);\`id\`|&'"`;
  const remote = await createRepository(`${odd('url')} .git`);
  const commit = await remote.push(
    { [`${odd('path')}*/a.yaml`]: 'a', [`${odd('path')}x/b.yaml`]: 'b' },
    `refs/heads/${odd('branch')}`,
  );
  const repository = await open(remote.url, {
    folder: join(temporaryFolder(), odd('root')),
    branch: odd('branch'),
    wantedTag: odd('wanted'),
    appliedTag: odd('applied'),
    notesRef: odd('notes'),
    user: '--user=$(id)',
  });
  t.is(await repository.fetch(), commit);
  t.is((await readRevision(repository, commit, `${odd('path')}*`)).files.length, 1);
  await repository.record(commit, '--note');
  t.is(
    await remote.git('for-each-ref', '--format=%(refname)'),
    `refs/heads/${odd('branch')}\nrefs/notes/${odd('notes')}\nrefs/tags/${odd('applied')}`,
  );
  await t.throwsAsync(open(remote.url, { branch: 'a:refs/heads/b' }), { message: /cannot name a git branch/ });
});

test('a URL cannot name a command to run', async (t) => {
  const mark = join(temporaryFolder(), 'mark');
  for (const url of [`--upload-pack=touch ${mark}`, `ext::touch ${mark}`, `ssh://-oProxyCommand=touch%20${mark}/x`]) {
    await t.throwsAsync((await open(url)).fetch(), { message: /blocked|not allowed/ });
  }
  t.false(existsSync(mark));
});

test("a URL's password reaches the server, and no message or file", async (t) => {
  const remote = await createRepository();
  const commit = await remote.push({});
  await remote.git('update-server-info');
  const server = createServer(({ url = '', headers }, response) => {
    const path = join(remote.url, url.replace(/\?.*/, ''));
    if (headers.authorization !== `Basic ${btoa('bot:p@ss$(id)')}`)
      response.writeHead(401, { 'www-authenticate': 'Basic' }).end();
    else if (existsSync(path)) response.end(readFileSync(path));
    else response.writeHead(404).end();
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  const host = `127.0.0.1:${(server.address() as AddressInfo).port}`;

  const folder = temporaryFolder();
  const url = `http://bot:p%40ss$(id)@${host}/`;
  await t.throwsAsync(open(url), { message: /login would be sent unencrypted; use https/ });
  const repository = await open(url, { folder, allowCleartextLogins: true });
  t.is(await repository.fetch(), commit);
  t.is(repository.url, `http://${host}/`);
  t.is((await execa('grep', ['-rF', 'ss$(id)', folder], { reject: false })).exitCode, 1);
  const refused = await t.throwsAsync(
    (await open(`http://bot:wrong-secret@${host}/`, { allowCleartextLogins: true })).fetch(),
  );
  t.notRegex(refused.message, /wrong-secret/);
});

test('a password in an SSH URL is refused, and not repeated', (t) => {
  const prepare = (url: string) => prepareRemote({ url }, temporaryFolder());
  t.notRegex(t.throws(() => prepare('ssh://bot:hunter2@git.example/a')).message, /hunter2/);
  t.is(prepare('ssh://bot@git.example:2222/a@b').url, 'ssh://bot@git.example:2222/a@b');
});

test('a mistyped URL, or one with a query, is refused, and its secret is not repeated', (t) => {
  const prepare = (url: string) => prepareRemote({ url }, temporaryFolder());
  const starts = ['htps://', 'https:/', 'https//', 'https:', '', ' https://', 'git://', 'https::https://', 'ftp://'];
  for (const url of [
    ...starts.flatMap((start) => [`${start}bot:hunter2@git.example/a`, `${start}hunter2@git.example/a`]),
    ...[...starts, 'https://', 'ssh://'].map((start) => `${start}git.example/a?token=hunter2`),
    ...['1/hunter2', '/hunter2', '#hunter2', 'x?hunter2', 'a@b/hunter2'].map((it) => `https://bot:${it}@git.example/a`),
    'ssh+git://bot:hunter2@git.example/a',
    'ssh://bot:a/hunter2@git.example/a',
    'bot@mail.example:hunter2@git.example/a',
    'https://git.example/a#hunter2',
  ]) {
    t.notRegex(t.throws(() => prepare(url), undefined, url).message, /hunter2/);
  }
  for (const url of [
    'git@git.example:a/b.git',
    'git.example:a',
    'git://git.example:9418/a',
    '/srv/a@b',
    '../a',
    'a.git',
  ]) {
    t.is(prepare(url).url, url);
  }
  t.is(prepare('https://bot:hunter2@git.example/a').url, 'https://git.example/a');
});

test('ssh is given its key and host keys per command, inside the folder', async (t) => {
  const folder = join(temporaryFolder({ 'a b"c/key': '' }), 'a b"c');
  const { env } = prepareRemote(
    { url: 'git@a:b', sshKeyFile: join(folder, 'key'), sshHost: 'mirror.example:2222' },
    folder,
  );
  const { stdout } = await execa('sh', ['-c', `${env.GIT_SSH_COMMAND} -G git.example`], { env });
  t.deepEqual(stdout.match(/^(hostname|port|stricthostkeychecking|identityfile|userknownhostsfile) .*/gm), [
    'hostname mirror.example',
    'port 2222',
    'stricthostkeychecking accept-new',
    `identityfile ${folder}/key`,
    `userknownhostsfile ${folder}/known_hosts`,
  ]);
});

test('with a file of known hosts, ssh trusts no other key', async (t) => {
  const folder = temporaryFolder({ hosts: '' });
  const { env } = prepareRemote({ url: 'git@a:b', knownHostsFile: join(folder, 'hosts') }, folder);
  const { stdout } = await execa('sh', ['-c', `${env.GIT_SSH_COMMAND} -G git.example`], { env });
  t.deepEqual(stdout.match(/^(stricthostkeychecking|\w+knownhostsfile) .*/gm), [
    'stricthostkeychecking true',
    'globalknownhostsfile /dev/null',
    `userknownhostsfile ${folder}/hosts`,
  ]);
});

test('locks left by a killed git do not block the next start', async (t) => {
  const remote = await createRepository();
  const commit = await remote.push({});
  const folder = temporaryFolder();
  writeFiles(folder, { 'clone.git/config.lock': '', 'clone.git/refs/skiff/wanted.lock': '' });
  t.is(await (await open(remote.url, { folder })).fetch(), commit);
  t.deepEqual(readdirSync(folder).sort(), ['clone.git', 'followed.json', 'ssh_config']);
});

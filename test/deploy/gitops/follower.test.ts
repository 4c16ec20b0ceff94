import { mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { ExecutionContext } from 'ava';
import { pino } from 'pino';
import { FolderTarget } from '../../../src/deploy/gitops/folder-target.js';
import { Follower, type FollowOptions, type SyncEvent } from '../../../src/deploy/gitops/follower.js';
import { Repository } from '../../../src/deploy/gitops/repository.js';
import { temporaryFolder } from '../../support/folders.js';
import { createRepository, gitSettings } from '../../support/git.js';
import { suite } from '../../support/suite.js';
import { waitFor } from '../../support/wait.js';

const test = suite('git');

async function follow(t: ExecutionContext, options: Partial<FollowOptions>, failures = 0) {
  const remote = await createRepository();
  await remote.push({});
  const stopper = new AbortController();
  const repository = await Repository.open(
    { ...gitSettings, url: remote.url, folder: temporaryFolder() },
    stopper.signal,
  );
  const syncs: { commit: string; all: boolean }[] = [];
  const news: SyncEvent[] = [];
  const follower = new Follower({
    ...gitSettings,
    ...options,
    repository,
    target: {
      async sync({ commit }, all) {
        const fails = syncs.push({ commit, all }) <= failures;
        return { changed: [], errors: fails ? [{ id: 'pod/a', path: 'a.yaml', commit, error: 'refused' }] : [] };
      },
    },
    onResult: (result) => news.push(result),
    log: pino({ enabled: false }),
  });
  const running = follower.run(stopper.signal);
  t.teardown(async () => {
    stopper.abort();
    await running;
  });
  await waitFor('the first sync', () => news.length > 0);
  return { remote, follower, syncs, news };
}

for (const syncAll of [false, true]) {
  test(`a polled commit is applied ${syncAll ? 'whole with --sync-all' : 'as far as it changed'}`, async (t) => {
    const { remote, syncs, news } = await follow(t, { pollIntervalMs: 100, syncAll });
    const commit = await remote.push({});
    await waitFor('the second sync', () => news.length > 1);
    t.deepEqual([syncs[0]?.all, syncs[1]], [true, { commit, all: syncAll }]);
    t.is(await remote.git('rev-parse', 'agent-sync^{}'), commit);
  });
}

test('drift is repaired at each interval, in silence, and also while the remote is away', async (t) => {
  const { remote, follower, syncs, news } = await follow(t, { pollIntervalMs: 100, syncIntervalMs: 20 });
  renameSync(remote.url, `${remote.url}.away`);
  await waitFor('the problem', () => follower.problem()?.includes('does not appear to be a git repository'));
  syncs.length = 0;
  await waitFor('more syncs', () => syncs.length > 2);
  t.true(syncs.every(({ all }) => all));
  t.is(news.length, 1);
});

test('errors are retried without a new commit, and the note follows', async (t) => {
  const { remote, follower, news } = await follow(t, {}, 1);
  await waitFor('the retry', () => news.length > 1);
  t.deepEqual(
    news.map(({ errors }) => errors.length),
    [1, 0],
  );
  t.is(follower.problem(), undefined);
  t.deepEqual(JSON.parse(await remote.git('notes', '--ref=choerodon', 'show', 'master')).errors, []);
});

test('a remote that may not be written is followed all the same', async (t) => {
  const { remote, follower, news } = await follow(t, {});
  mkdirSync(join(remote.url, 'hooks'), { recursive: true });
  const [before, commit] = [news[0]?.commit, await remote.push({})];
  writeFileSync(join(remote.url, 'hooks/pre-receive'), '#!/bin/sh\nexit 1\n', { mode: 0o755 });
  await follower.refresh();
  await waitFor('the sync', () => news.at(-1)?.commit === commit);
  t.is(follower.problem(), undefined);
  t.is(await remote.git('rev-parse', 'agent-sync^{}'), before ?? '');
});

test('a folder keeps every object while a file is unreadable, and takes the other changes', async (t) => {
  const folder = temporaryFolder();
  const map = (name: string, value = '') =>
    `---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: ${name}}, data: {v: "${value}"}}\n`;
  const sync = async (files: Record<string, string>) => {
    const { errors } = await new FolderTarget({
      folder,
      namespace: 'default',
      path: '.',
      repository: undefined as never,
    }).sync({
      commit: 'c',
      files: Object.entries(files).map(([path, text]) => ({ path, commit: 'c', content: Buffer.from(text) })),
    });
    const objects = readdirSync(folder).map((name) => JSON.parse(readFileSync(join(folder, name), 'utf8')));
    return [
      objects
        .map(({ metadata, data }) => `${metadata.name}${data.v}`)
        .sort()
        .join(),
      errors.map(({ path }) => path).join(),
    ];
  };
  t.deepEqual(await sync({ 'a.yaml': map('a') + map('b') }), ['a,b', '']);
  t.deepEqual(await sync({ 'a.yaml': map('a', '2'), 'b.yaml': `${map('b')}[` }), ['a2,b', 'b.yaml']);
  t.deepEqual(await sync({ 'a.yaml': map('a', '2'), 'b.yaml': map('b').replace('Map', 'Mpa') }), ['a2,b', 'b.yaml']);
  t.deepEqual(await sync({ 'a.yaml': map('a', '3'), 'b.yaml': map('a', '4') }), ['a2', 'a.yaml,b.yaml']);
  for (const empty of ['', '# nothing', '---\n']) t.deepEqual(await sync({ 'a.yaml': empty }), ['a2', 'a.yaml']);
  t.deepEqual(await sync({}), ['', '']);
});

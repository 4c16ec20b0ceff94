import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { temporaryFolder, writeFiles } from './folders.js';

const env = {
  GIT_CONFIG_GLOBAL: '/dev/null',
  GIT_AUTHOR_NAME: 'Author',
  GIT_AUTHOR_EMAIL: 'author@example.com',
  GIT_COMMITTER_NAME: 'Author',
  GIT_COMMITTER_EMAIL: 'author@example.com',
};

export interface TestRepository {
  /** The path of the bare repository. */
  url: string;
  /** Commits files (null removes one, and objects become JSON), points the refs at the commit, and answers its ID. */
  push(files: Record<string, string | object | null>, ...refs: string[]): Promise<string>;
  /** Runs git in the bare repository. */
  git(...args: string[]): Promise<string>;
  /** The working copy from which pushes are made. */
  work: string;
}

export async function createRepository(name = 'remote.git', hash = 'sha1'): Promise<TestRepository> {
  const [url, work] = [join(temporaryFolder(), name), temporaryFolder()];
  const run = async (cwd: string, ...args: string[]) => (await execa('git', args, { cwd, env })).stdout;
  await run(work, 'init', '--quiet', `--object-format=${hash}`);
  await run(work, 'init', '--quiet', '--bare', `--object-format=${hash}`, '--initial-branch=master', url);
  return {
    url,
    work,
    git: (...args) => run(url, ...args),
    async push(files, ...refs) {
      for (const [path, content] of Object.entries(files)) {
        if (content === null) rmSync(join(work, path));
        else writeFiles(work, { [path]: typeof content === 'string' ? content : JSON.stringify(content) });
      }
      await run(work, 'add', '--all');
      await run(work, 'commit', '--quiet', '--allow-empty', '--message=Change');
      const targets = refs.length > 0 ? refs : ['refs/heads/master'];
      await run(work, 'push', '--quiet', url, ...targets.map((ref) => `+HEAD:${ref}`));
      return run(work, 'rev-parse', 'HEAD');
    },
  };
}

/** Settings for a follower that only moves when it is told to. */
export const gitSettings = {
  path: '.',
  wantedTag: 'devops-sync',
  appliedTag: 'agent-sync',
  notesRef: 'choerodon',
  user: 'Node',
  email: 'node@example.com',
  timeoutMs: 60_000,
  maxBytes: 2 ** 30,
  pollIntervalMs: 3_600_000,
  syncIntervalMs: 3_600_000,
  syncAll: false,
};

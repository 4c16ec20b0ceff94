import { mkdirSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { UsageError, UserError } from '../../errors/errors.js';
import { ProgramError, runProgram } from '../program.js';
import { prepareRemote, type Remote, type RemoteOptions } from './remote.js';

export interface RepositoryOptions extends RemoteOptions {
  /** Holds the clone and all else that git and ssh write. */
  folder: string;
  /** Unless given, `master` or, where there is none, the remote's default branch. */
  branch?: string;
  /** Followed instead of the branch wherever it exists. */
  wantedTag: string;
  appliedTag: string;
  notesRef: string;
  user: string;
  email: string;
  timeoutMs: number;
}

const WANTED = 'refs/skiff/wanted';
const NOTES = 'refs/notes/skiff';

/**
 * A bare copy of the one revision that is wanted from a remote, with its history. Nothing is ever checked out. Names
 * reach git as whole refs or after `--`, so none can be taken for an option.
 */
export class Repository {
  readonly #options: RepositoryOptions;
  readonly #remote: Remote;
  readonly #signal: AbortSignal;
  readonly #clone: string;
  #fetched: string | undefined;

  private constructor(options: RepositoryOptions, signal: AbortSignal) {
    this.#options = options;
    this.#signal = signal;
    this.#clone = join(options.folder, 'clone.git');
    mkdirSync(this.#clone, { recursive: true, mode: 0o700 });
    this.#remote = prepareRemote(options, options.folder);
  }

  static async open(options: RepositoryOptions, signal: AbortSignal): Promise<Repository> {
    const repository = new Repository(options, signal);
    const { branch = 'master', wantedTag, appliedTag, notesRef } = options;
    if (wantedTag === appliedTag) throw new UsageError('the wanted tag and the applied tag need different names');
    for (const name of [branch, wantedTag, appliedTag, notesRef]) await repository.#checkName(name);
    repository.#removeStaleLocks();
    await repository.git(['init', '--quiet', '--bare', '--template=']);
    return repository;
  }

  get url(): string {
    return this.#remote.url;
  }

  /** Answers the wanted commit, and fetches it if it is new. */
  async fetch(): Promise<string> {
    const { branch, wantedTag } = this.#options;
    const candidates = [
      `refs/tags/${wantedTag}`,
      ...(branch ? [`refs/heads/${branch}`] : ['refs/heads/master', 'HEAD']),
    ];
    const remote = await this.#remoteRefs(candidates);
    const ref = candidates.find((name) => remote.has(name));
    if (!ref) {
      throw new UserError(
        `${this.url} has neither the tag ${wantedTag} nor the branch ${branch ?? 'master'}; push one, or set --git-branch`,
      );
    }
    if (remote.get(ref) !== this.#fetched) {
      await this.#fetchRef(ref, WANTED);
      this.#fetched = await this.#resolve(WANTED);
    }
    return this.#resolve(`${WANTED}^{commit}`);
  }

  /** Moves the applied tag to `commit` and attaches `note` to it, at the remote. What is there already is left alone. */
  async record(commit: string, note: string): Promise<void> {
    const { appliedTag, notesRef } = this.#options;
    const tag = `refs/tags/${appliedTag}`;
    const notes = notesRef.startsWith('refs/notes/') ? notesRef : `refs/notes/${notesRef}`;
    const remote = await this.#remoteRefs([tag, `${tag}^{}`, notes]);
    const pushes: string[] = [];

    if (remote.get(`${tag}^{}`) !== commit) {
      // `git tag` refuses a name that starts with a dash.
      const tagger = (await this.git(['var', 'GIT_COMMITTER_IDENT'])).toString();
      const object = await this.git(
        ['mktag'],
        `object ${commit}\ntype commit\ntag ${appliedTag}\ntagger ${tagger}\nSync pointer\n`,
      );
      pushes.push(`+${object.toString().trim()}:${tag}`);
    }

    // Built on the remote's notes and pushed without force, so that other nodes' notes are kept.
    if (remote.has(notes)) await this.#fetchRef(notes, NOTES);
    else await this.git(['update-ref', '-d', NOTES]);
    const known = await this.git(['log', '-1', `--notes=${NOTES}`, '--format=%N', commit, '--']);
    if (known.toString().trim() !== note) {
      await this.git(['notes', `--ref=${NOTES}`, 'add', '--force', '--file=-', commit], note);
      pushes.push(`${NOTES}:${notes}`);
    }
    if (pushes.length > 0) await this.git(['push', '--quiet', '--', this.url, ...pushes]);
  }

  git(args: string[], input?: string): Promise<Buffer> {
    const { folder, user, email, timeoutMs } = this.#options;
    const config = [['gc.autoDetach', 'false'], ...this.#remote.config];
    const env: Record<string, string | undefined> = {
      ...this.#remote.env,
      HOME: folder,
      TMPDIR: folder,
      GIT_DIR: this.#clone,
      GIT_LITERAL_PATHSPECS: '1',
      GIT_AUTHOR_NAME: user,
      GIT_AUTHOR_EMAIL: email,
      GIT_COMMITTER_NAME: user,
      GIT_COMMITTER_EMAIL: email,
      GIT_CONFIG_COUNT: String(config.length),
    };
    for (const [index, [name, value]] of config.entries()) {
      env[`GIT_CONFIG_KEY_${index}`] = name;
      env[`GIT_CONFIG_VALUE_${index}`] = value;
    }
    return runProgram('git', args, { env, input, timeoutMs, signal: this.#signal });
  }

  async #checkName(name: string): Promise<void> {
    try {
      await this.git(['check-ref-format', `refs/heads/${name}`]);
    } catch (error) {
      if (!(error instanceof ProgramError)) throw error;
      throw new UsageError(`${JSON.stringify(name)} cannot name a git branch, tag or note; see git check-ref-format`);
    }
  }

  /** A git that was killed leaves its locks behind, and every later one would refuse to work. */
  #removeStaleLocks(): void {
    for (const name of readdirSync(this.#clone, { recursive: true, encoding: 'utf8' })) {
      if (name.endsWith('.lock')) rmSync(join(this.#clone, name), { force: true });
    }
  }

  async #remoteRefs(names: string[]): Promise<Map<string, string>> {
    const listing = await this.git(['ls-remote', '--', this.url, ...names]);
    const lines = listing.toString().matchAll(/^(\w+)\t(.+)$/gm);
    return new Map([...lines].map(([, id = '', name = '']) => [name, id]));
  }

  async #fetchRef(remote: string, local: string): Promise<void> {
    await this.git(['fetch', '--quiet', '--no-tags', '--no-recurse-submodules', '--', this.url, `+${remote}:${local}`]);
  }

  async #resolve(revision: string): Promise<string> {
    return (await this.git(['rev-parse', '--verify', revision])).toString().trim();
  }
}

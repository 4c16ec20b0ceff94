import { mkdirSync, readdirSync, rmSync } from 'node:fs';
import { readdir, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode, UsageError, UserError } from '../../errors/errors.js';
import { sleep } from '../../time/timers.js';
import { ProgramError, runTool } from '../program.js';
import { FollowedRef, type RemoteRefs } from './followed-ref.js';
import { prepareRemote, type Remote, type RemoteOptions } from './remote.js';

export interface RepositoryOptions extends RemoteOptions {
  /** Holds the clone and all else that git and ssh write. */
  folder: string;
  /** Unless given, the first that the remote had of `wantedTag`, `master` and its default branch. */
  branch?: string;
  wantedTag: string;
  appliedTag: string;
  notesRef: string;
  user: string;
  email: string;
  timeoutMs: number;
  /** The limit on the clone's size. */
  maxBytes: number;
}

const WANTED = 'refs/skiff/wanted';
const NOTES = 'refs/notes/skiff';
const SIZE_CHECK_INTERVAL_MS = 200;
const GIT_CONFIG = [
  ['gc.autoDetach', 'false'],
  // What is fetched stays in its pack, so the clone grows by what was transferred and no more.
  ['fetch.unpackLimit', '1'],
  // Larger files are streamed instead of being held in memory.
  ['core.bigFileThreshold', '16m'],
];

/**
 * A bare copy of the one revision that is wanted from a remote, with its history. It has no working tree. Names
 * reach git as whole refs or after `--`, so none can be taken for an option.
 */
export class Repository {
  readonly #options: RepositoryOptions;
  readonly #remote: Remote;
  readonly #signal: AbortSignal;
  readonly #clone: string;
  readonly #followed: FollowedRef;
  #fetched: string | undefined;
  /** By ref, an object that will not fit however often the clone is emptied. It is not downloaded again. */
  readonly #oversized = new Map<string, string>();

  private constructor(options: RepositoryOptions, signal: AbortSignal) {
    this.#options = options;
    this.#signal = signal;
    this.#clone = join(options.folder, 'clone.git');
    mkdirSync(this.#clone, { recursive: true, mode: 0o700 });
    this.#remote = prepareRemote(options, options.folder);
    this.#followed = new FollowedRef({ ...options, url: this.url, file: join(options.folder, 'followed.json') });
  }

  static async open(options: RepositoryOptions, signal: AbortSignal): Promise<Repository> {
    const repository = new Repository(options, signal);
    const { branch = 'master', wantedTag, appliedTag, notesRef } = options;
    if (wantedTag === appliedTag) throw new UsageError('the wanted tag and the applied tag need different names');
    for (const name of [branch, wantedTag, appliedTag, notesRef]) await repository.#checkName(name);
    await repository.#initialize();
    return repository;
  }

  get url(): string {
    return this.#remote.url;
  }

  /** The full name of the ref that is followed. It is known after the first fetch, and never changes. */
  get ref(): string | undefined {
    return this.#followed.name;
  }

  /** Answers the wanted commit, and fetches it if it is new. */
  async fetch(): Promise<string> {
    const { ref, id } = this.#followed.choose(await this.#listRemoteRefs(this.#followed.candidates));
    if (id !== this.#fetched) {
      await this.#matchObjectFormat(id);
      await this.#fetchRef(ref, id, WANTED);
      this.#fetched = await this.#resolve(WANTED);
    }
    return this.#resolve(`${WANTED}^{commit}`);
  }

  /** Moves the applied tag to `commit` and attaches `note` to it, at the remote. What is there already is left alone. */
  async record(commit: string, note: string): Promise<void> {
    const { appliedTag, notesRef } = this.#options;
    const tag = `refs/tags/${appliedTag}`;
    const notes = notesRef.startsWith('refs/notes/') ? notesRef : `refs/notes/${notesRef}`;
    const { ids } = await this.#listRemoteRefs([tag, `${tag}^{}`, notes]);
    const pushes: string[] = [];

    if (ids.get(`${tag}^{}`) !== commit) {
      // `git tag` refuses a name that starts with a dash.
      const tagger = (await this.git(['var', 'GIT_COMMITTER_IDENT'])).toString();
      const object = await this.git(
        ['mktag'],
        `object ${commit}\ntype commit\ntag ${appliedTag}\ntagger ${tagger}\nSync pointer\n`,
      );
      pushes.push(`+${object.toString().trim()}:${tag}`);
    }

    // Built on the remote's notes and pushed without force, so that other nodes' notes are kept.
    const notesId = ids.get(notes);
    if (notesId) await this.#fetchRef(notes, notesId, NOTES);
    else await this.git(['update-ref', '-d', NOTES]);
    const known = await this.git(['log', '-1', `--notes=${NOTES}`, '--format=%N', commit, '--']);
    if (known.toString().trim() !== note) {
      await this.git(['notes', `--ref=${NOTES}`, 'add', '--force', '--file=-', commit], note);
      pushes.push(`${NOTES}:${notes}`);
    }
    if (pushes.length > 0) await this.git(['push', '--quiet', '--', this.url, ...pushes]);
  }

  git(args: string[], input?: string, signal = this.#signal): Promise<Buffer> {
    const { folder, user, email, timeoutMs } = this.#options;
    const config = [...GIT_CONFIG, ...this.#remote.config];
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
    return runTool('git', args, { env, input, timeoutMs, signal });
  }

  async #checkName(name: string): Promise<void> {
    try {
      await this.git(['check-ref-format', `refs/heads/${name}`]);
    } catch (error) {
      if (!(error instanceof ProgramError)) throw error;
      throw new UsageError(`${JSON.stringify(name)} cannot name a git branch, tag or note; see git check-ref-format`);
    }
  }

  async #initialize(...flags: string[]): Promise<void> {
    mkdirSync(this.#clone, { recursive: true, mode: 0o700 });
    this.#removeLeftovers();
    await this.git(['init', '--quiet', '--bare', '--template=', ...flags]);
  }

  /** Git cannot fetch between SHA-1 and SHA-256 repositories. `id` is one of the remote's. */
  async #matchObjectFormat(id: string): Promise<void> {
    const present = (await this.git(['rev-parse', '--show-object-format'])).toString().trim();
    if (present !== getObjectFormat(id)) await this.#empty(id);
  }

  /** Starts the clone afresh, for objects with names like `id`. */
  async #empty(id: string): Promise<void> {
    this.#fetched = undefined;
    await rm(this.#clone, { recursive: true, force: true });
    await this.#initialize(`--object-format=${getObjectFormat(id)}`);
  }

  /** A git that was killed leaves locks, which stop every later one, and partial downloads. */
  #removeLeftovers(): void {
    for (const name of readdirSync(this.#clone, { recursive: true, encoding: 'utf8' })) {
      if (/\.lock$|^objects\/.*(?:\/tmp_\w+|\.temp)$/.test(name)) rmSync(join(this.#clone, name), { force: true });
    }
  }

  async #listRemoteRefs(names: string[]): Promise<RemoteRefs> {
    const listing = (await this.git(['ls-remote', '--symref', '--', this.url, ...names])).toString();
    const ids = new Map([...listing.matchAll(/^(\w+)\t(.+)$/gm)].map(([, id = '', name = '']) => [name, id]));
    return { ids, head: /^ref: (refs\/heads\/\S+)\tHEAD$/m.exec(listing)?.[1] };
  }

  /** A clone that outgrows its limit is emptied. It may have held abandoned history, so the next try starts afresh. */
  async #fetchRef(ref: string, id: string, local: string): Promise<void> {
    const { maxBytes } = this.#options;
    if (this.#oversized.get(ref) !== id) {
      const isFinal = local !== WANTED || (await this.#measure()) === 0;
      if (await this.#fetchWithinLimit(`+${ref}:${local}`)) return;
      if (isFinal) this.#oversized.set(ref, id);
      await this.#empty(id);
    }
    throw new UserError(
      `${ref} of ${this.url}, with its history, is larger than the limit of ${maxBytes / 2 ** 20} MiB; ` +
        'keep the manifests in a smaller repository, or raise --git-max-size',
    );
  }

  /** Git has no limit of its own on a fetch, so the clone is measured while it runs. Answers false if it outgrew it. */
  async #fetchWithinLimit(refspec: string): Promise<boolean> {
    const stopper = new AbortController();
    const fits = async (): Promise<boolean> => (await this.#measure()) <= this.#options.maxBytes;
    const watch = async (): Promise<void> => {
      while (!stopper.signal.aborted && (await fits())) await sleep(SIZE_CHECK_INTERVAL_MS, stopper.signal);
    };
    // Without --update-shallow, a fetch from a shallow remote succeeds but does not write the ref.
    const flags = ['--quiet', '--no-tags', '--no-recurse-submodules', '--update-shallow'];
    const args = ['fetch', ...flags, '--', this.url, refspec];
    const fetching = this.git(args, undefined, AbortSignal.any([this.#signal, stopper.signal]));
    const outcomes = await Promise.allSettled([watch(), fetching].map((task) => task.finally(() => stopper.abort())));
    if (!(await fits())) return false;
    const failure = outcomes.find((outcome) => outcome.status === 'rejected');
    if (!failure) return true;
    this.#removeLeftovers();
    throw failure.reason;
  }

  /** The bytes that the clone's objects take. Git renames and removes files meanwhile. */
  async #measure(): Promise<number> {
    const folder = join(this.#clone, 'objects');
    const unlessGone = (error: unknown): undefined => {
      if (!hasCode(error, 'ENOENT')) throw error;
    };
    let total = 0;
    for (const name of (await readdir(folder, { recursive: true }).catch(unlessGone)) ?? []) {
      const stats = await stat(join(folder, name)).catch(unlessGone);
      if (stats?.isFile()) total += stats.size;
    }
    return total;
  }

  async #resolve(revision: string): Promise<string> {
    return (await this.git(['rev-parse', '--verify', revision])).toString().trim();
  }
}

function getObjectFormat(id: string): string {
  return id.length === 64 ? 'sha256' : 'sha1';
}

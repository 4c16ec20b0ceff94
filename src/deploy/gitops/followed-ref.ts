// Which ref of a remote is followed. The choice is stored: a branch or tag that appears later may hold an old tree,
// and following it would prune everything that is newer.
import { refuseNewerFormat, UserError } from '../../errors/errors.js';
import { publishFile, readIfPresent } from '../../host/files.js';

export interface FollowedRefOptions {
  file: string;
  url: string;
  branch?: string;
  wantedTag: string;
}

export interface RemoteRefs {
  /** Object IDs, by the refs' full names. */
  ids: Map<string, string>;
  /** The ref that the remote's HEAD points to. */
  head?: string;
}

interface Stored {
  version: number;
  url: string;
  wantedTag: string;
  ref: string;
}

const VERSION = 1;

export class FollowedRef {
  readonly #options: FollowedRefOptions;
  #stored: string | undefined;

  constructor(options: FollowedRefOptions) {
    this.#options = options;
    const stored = read(options.file);
    if (stored?.url === options.url && stored.wantedTag === options.wantedTag) this.#stored = stored.ref;
  }

  /** The ref's full name; undefined until one has been chosen. */
  get name(): string | undefined {
    const { branch } = this.#options;
    return branch ? `refs/heads/${branch}` : this.#stored;
  }

  /** The refs to ask the remote for, the preferred one first. */
  get candidates(): string[] {
    return this.name ? [this.name] : [`refs/tags/${this.#options.wantedTag}`, 'refs/heads/master', 'HEAD'];
  }

  /** Answers the ref to fetch and its object ID, and stores the choice. */
  choose({ ids, head }: RemoteRefs): { ref: string; id: string } {
    const { file, url, wantedTag } = this.#options;
    for (const candidate of this.candidates) {
      const id = ids.get(candidate);
      if (!id) continue;
      const ref = candidate === 'HEAD' ? (head ?? candidate) : candidate;
      const stored: Stored = { version: VERSION, url, wantedTag, ref };
      if (ref !== this.#stored) publishFile(file, JSON.stringify(stored), { durable: true });
      this.#stored = ref;
      return { ref, id };
    }
    throw new UserError(`${url} ${this.#explainAbsence()}`);
  }

  #explainAbsence(): string {
    const { file, branch, wantedTag } = this.#options;
    if (branch) return `has no branch ${branch}; push it, or correct --git-branch`;
    if (!this.#stored) return `has neither the tag ${wantedTag} nor the branch master; push one, or set --git-branch`;
    const remedy = `push it again, set --git-branch, or delete ${file} and restart to choose afresh`;
    return `no longer has ${this.#stored}, which this agent follows; ${remedy}`;
  }
}

function read(file: string): Stored | undefined {
  const text = readIfPresent(file);
  let stored: Stored | undefined;
  try {
    stored = text === undefined ? undefined : JSON.parse(text);
  } catch {
    throw new UserError(`${file} is damaged; delete it, and name the branch with --git-branch`);
  }
  if (stored) refuseNewerFormat(file, stored.version, VERSION);
  return stored;
}

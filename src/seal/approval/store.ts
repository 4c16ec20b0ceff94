import { setImmediate } from 'node:timers/promises';
import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { readFileVersion } from '../../host/files.js';
import { FolderWatch } from '../../host/folder-watch.js';
import { Semaphore } from '../../time/semaphore.js';
import type { Approval } from './approval.js';
import { type Selection, type SelectionContext, selectApproval } from './decision.js';
import { type ApprovalEntry, getApprovalFile, listApprovalNames, readApproval } from './folder.js';
import type { InputCheck } from './input-schema.js';
import type { Request } from './request.js';

/** The key under which approvals of images are indexed, in place of a fingerprint. */
export const ANY_APP = '';

/** How often the folder is looked at, by whether the kernel reports its changes. */
const RESCAN_MS = { notified: 600_000, unnotified: 2000 };
const FILES_PER_TURN = 500;

/** The agent's index of the approvals. Finding one costs the same however many there are. */
export class ApprovalStore {
  readonly #folder: string;
  readonly #log: Logger;
  readonly #onChange: (fingerprints: Set<string>) => void;
  readonly #files = new Map<string, ApprovalEntry & { version: string }>();
  readonly #byApp = new Map<string, Set<Approval>>();
  readonly #inputChecks = new WeakMap<Approval, InputCheck>();
  readonly #scanning = new Semaphore(1);
  #folderVersion = '';

  /** `onChange` gets the fingerprints whose approvals have come, gone or changed: none if a damaged file went. */
  constructor(folder: string, log: Logger, onChange: (fingerprints: Set<string>) => void) {
    this.#folder = folder;
    this.#log = log;
    this.#onChange = onChange;
  }

  get faults(): string[] {
    return [...this.#files.values()].flatMap(({ fault }) => fault ?? []);
  }

  get size(): number {
    return this.#files.size - this.faults.length;
  }

  /** As last read. */
  get(name: string): Approval | undefined {
    return this.#files.get(name)?.approval;
  }

  /** Whether an approval's file is, at this instant, as it was when it was read. */
  isCurrent(approval: Approval): boolean {
    const file = this.#files.get(approval.name);
    return file?.approval === approval && file.version === this.#readVersion(approval.name);
  }

  /** Never answers from an approval that was revoked or edited before the call. */
  async select(request: Request, checkGrants: SelectionContext['checkGrants']): Promise<Selection> {
    const listCandidates = (): Approval[] =>
      [request.fingerprint, ANY_APP].flatMap((key) => [...(this.#byApp.get(key) ?? [])]);
    for (let isStale = this.#folderVersion !== readFileVersion(this.#folder); ; isStale = true) {
      if (isStale) await this.scan();
      const selection = selectApproval(request, listCandidates(), {
        now: Date.now(),
        checkInput: (approval, input) => this.#inputChecks.get(approval)?.(input),
        checkGrants,
      });
      if (!selection.approval || this.isCurrent(selection.approval)) return selection;
    }
  }

  /** Scans whenever the folder changes, until `signal` aborts. */
  async follow(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      // A new one each time, since the owner may replace the folder itself, as with a fresh clone.
      const watch = new FolderWatch(this.#folder);
      await this.scan().catch((error: unknown) => this.#log.warn(`cannot read the approvals: ${errorMessage(error)}`));
      await watch.wait(watch.isNotified ? RESCAN_MS.notified : RESCAN_MS.unnotified, signal);
      watch.close();
    }
  }

  scan(): Promise<void> {
    return this.#scanning.take(async () => {
      const folderVersion = readFileVersion(this.#folder);
      const names = new Set(listApprovalNames(this.#folder));
      const changed = new Set<string>();
      const gone = [...this.#files.keys()].filter((name) => !names.has(name));
      try {
        for (const name of gone) this.#replace(name, undefined, changed);
        let count = 0;
        for (const name of names) {
          if (++count % FILES_PER_TURN === 0) await setImmediate();
          const version = this.#readVersion(name);
          if (version !== this.#files.get(name)?.version)
            this.#replace(name, { ...(await this.#load(name)), version }, changed);
        }
        this.#folderVersion = folderVersion;
      } finally {
        if (changed.size > 0 || gone.length > 0) this.#onChange(changed);
      }
    });
  }

  async #load(name: string): Promise<ApprovalEntry> {
    const entry = await readApproval(this.#folder, name);
    if (!entry.approval) return entry;
    // The app is only for people to read, and is most of the file.
    const approval = { ...entry.approval, app: undefined };
    if (approval.inputSchema === undefined) return { approval };
    const { compileInputSchema } = await import('./input-schema.js');
    let check: InputCheck | undefined;
    // Compiling takes milliseconds, so it waits for the first task.
    this.#inputChecks.set(approval, (input) => {
      try {
        return (check ??= compileInputSchema(approval.inputSchema))(input);
      } catch (error) {
        return errorMessage(error);
      }
    });
    return { approval };
  }

  #replace(name: string, file: (ApprovalEntry & { version: string }) | undefined, changed: Set<string>): void {
    const [before, after] = [this.get(name), file?.approval];
    if (before) this.#byApp.get(before.fingerprint ?? ANY_APP)?.delete(before);
    if (after) {
      const key = after.fingerprint ?? ANY_APP;
      this.#byApp.set(key, (this.#byApp.get(key) ?? new Set<Approval>()).add(after));
    }
    for (const approval of [before, after]) if (approval) changed.add(approval.fingerprint ?? ANY_APP);
    if (file) this.#files.set(name, file);
    else this.#files.delete(name);
    if (file?.fault) this.#log.warn(`${file.fault}; this file approves nothing until it is mended`);
  }

  #readVersion(name: string): string {
    return readFileVersion(getApprovalFile(this.#folder, name));
  }
}

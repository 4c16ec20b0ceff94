// What the owner's commands need to know of pods that wait or were admitted. The agent relies on none of it.

import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { listIfPresent, publishFile } from '../host/files.js';
import { readJson } from '../host/json.js';
import type { Shortfall } from './approval/decision.js';
import type { Request } from './approval/request.js';

export interface PodEntry {
  version: 1;
  pod: { namespace: string; name: string; uid: string };
  since: string;
  request: Request;
  /** Whether `request` has only the start of a long input. */
  isInputCut?: boolean;
  /** The one that admitted it or, while it waits, the one that comes nearest. */
  approval?: string;
  shortfalls?: Shortfall[];
  /** What its network refused, with the flag of `agent approve` that would allow each, or why none would. */
  refused?: { target: string; count: number; flag?: string; note?: string }[];
  /** Where outputs that were not published are kept. */
  unpublished?: { folders: string[]; skipped: string[]; clash?: string };
}

const MAX_INPUT_CHARACTERS = 256 * 1024;
/** With a UID, this leaves room in a file's name. */
const MAX_NAME_CHARACTERS = 100;

export function createEntry(pod: PodEntry['pod'], request: Request): PodEntry {
  const { namespace, name, uid } = pod;
  const inputs = request.task.inputs.map((input) => input.slice(0, MAX_INPUT_CHARACTERS));
  return {
    version: 1,
    pod: { namespace, name, uid },
    since: new Date().toISOString(),
    request: { ...request, task: { ...request.task, inputs } },
    isInputCut: request.task.inputs.some(({ length }) => length > MAX_INPUT_CHARACTERS) || undefined,
  };
}

/** A folder of entries. Each file is named by its pod, so that finding one reads no other. */
export class SealedPodIndex {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  write(entry: PodEntry): void {
    publishFile(this.#locate(entry.pod), JSON.stringify(entry));
  }

  read(pod: Pick<PodEntry['pod'], 'name' | 'uid'>): PodEntry | undefined {
    return readJson(this.#locate(pod));
  }

  remove(pod: Pick<PodEntry['pod'], 'name' | 'uid'>): void {
    rmSync(this.#locate(pod), { force: true });
  }

  /** A name in these may be cut short. */
  listKeys(): { name: string; uid: string }[] {
    return listIfPresent(this.#folder).flatMap((file) => {
      const [, name, uid] = /^([^_]+)_(.+)\.json$/.exec(file) ?? [];
      return name && uid ? { name, uid } : [];
    });
  }

  /** Those of pods with that name, or all; the oldest first. */
  list(name?: string): PodEntry[] {
    return this.listKeys()
      .filter((key) => name === undefined || key.name === name.slice(0, MAX_NAME_CHARACTERS))
      .flatMap((key) => this.read(key) ?? [])
      .sort((a, b) => Date.parse(a.since) - Date.parse(b.since));
  }

  #locate({ name, uid }: Pick<PodEntry['pod'], 'name' | 'uid'>): string {
    return join(this.#folder, `${name.slice(0, MAX_NAME_CHARACTERS)}_${uid}.json`.replaceAll('/', '-'));
  }
}

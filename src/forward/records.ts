import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { listIfPresent, publishFile, readIfPresent } from '../host/files.js';
import type { PodStatus } from '../kube/types.js';

/** Says that a pod has had a backing pod, so that it is never given a second by mistake, and how it ended. */
export interface ForwardRecord {
  version: 1;
  source: string;
  /** Set while it is unknown whether the backing pod was created: the other cluster's version from just before. */
  creatingSince?: string;
  finalStatus?: PodStatus;
  /** What the node's hooks have saved, each under its own key. */
  hooks?: Record<string, unknown>;
}

/** A file per forwarded pod, by UID, kept until its source drops it. */
export class Records {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
    mkdirSync(folder, { recursive: true, mode: 0o700 });
  }

  uids(): string[] {
    return listIfPresent(this.#folder);
  }

  /** A damaged file still proves that the pod was forwarded. */
  read(uid: string): Partial<ForwardRecord> | undefined {
    const text = readIfPresent(this.#path(uid));
    try {
      return text === undefined ? undefined : JSON.parse(text);
    } catch {
      return {};
    }
  }

  write(uid: string, record: Omit<ForwardRecord, 'version'>): void {
    publishFile(this.#path(uid), JSON.stringify({ version: 1, ...record }), { durable: true });
  }

  remove(uid: string): void {
    rmSync(this.#path(uid), { force: true });
  }

  #path(uid: string): string {
    return join(this.#folder, uid.replace(/[^\w-]/g, '_').slice(0, 200));
  }
}

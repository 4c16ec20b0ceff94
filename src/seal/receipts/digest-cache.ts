// Hashes files, and keeps each large file's digest until the file changes. It blocks: the agent runs it in a thread.
import { createHash } from 'node:crypto';
import {
  type BigIntStats,
  closeSync,
  constants,
  fstatSync,
  mkdirSync,
  openSync,
  readlinkSync,
  readSync,
  realpathSync,
  rmSync,
  statSync,
} from 'node:fs';
import { join } from 'node:path';
import { setImmediate, setTimeout } from 'node:timers/promises';
import { errorMessage } from '../../errors/errors.js';
import { rethrowIfExhausted } from '../../errors/exhaustion.js';
import { listIfPresent, publishFile, readIfPresent } from '../../host/files.js';
import { sha256 } from '../../host/sha256.js';
import type { FileDigest } from './statement.js';

/** A smaller file is read about as fast as its record would be. */
const MIN_CACHED_BYTES = 64 * 1024;
/** Files are stamped by a clock that moves once a tick, and in some file systems once in two seconds. */
const TICK_MS = 10;
const COARSE_TICK_MS = 2000;
/** A record holds the digest, the file's version and its path. */
const RECORD = /^([0-9a-f]{64})\n(.*)\n([^]+)$/;

export interface DigestRequest {
  /** No file outside this folder is read, whatever links there are. */
  root: string;
  names: string[];
  /** Files that changed at this time or later are marked `changed`. */
  sinceMs?: number;
}

export class DigestCache {
  readonly #folder: string;
  readonly #buffer = Buffer.allocUnsafe(1 << 20);
  /** Reads under way, by path and version, so that tasks which end together share one. */
  readonly #reading = new Map<string, Promise<string | undefined>>();

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** A file that cannot be read gets an `error` in place of its digest. Only a shortage rejects. */
  async digestFiles({ root, names, sinceMs }: DigestRequest): Promise<FileDigest[]> {
    const results: FileDigest[] = [];
    let realRoot: string | undefined;
    for (const name of names) {
      try {
        realRoot ??= join(realpathSync.native(root), '/');
        results.push({ name, ...(await this.#digestFile(realRoot, name, sinceMs)) });
      } catch (error) {
        rethrowIfExhausted(error);
        // A system error's message would put this machine's paths in a receipt.
        results.push({ name, error: (error as NodeJS.ErrnoException).code ?? errorMessage(error) });
      }
      await setImmediate();
    }
    return results;
  }

  /** Forgets the files that have changed or gone. */
  sweep(): void {
    for (const name of listIfPresent(this.#folder)) {
      const [, , version, path] = RECORD.exec(readIfPresent(join(this.#folder, name)) ?? '') ?? [];
      if (!path || !hasVersion(path, version)) rmSync(join(this.#folder, name), { force: true });
    }
  }

  async #digestFile(root: string, name: string, sinceMs?: number): Promise<Omit<FileDigest, 'name'>> {
    const path = realpathSync.native(join(root, name));
    if (!path.startsWith(root)) return { error: 'outside the folder' };
    const fd = openSync(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    try {
      // A running task may have put a link on the way since it was resolved.
      if (!readlinkSync(`/proc/self/fd/${fd}`).startsWith(root)) return { error: 'outside the folder' };
      const stats = fstatSync(fd, { bigint: true });
      if (!stats.isFile()) return { error: 'not a regular file' };
      const key = `${formatVersion(stats)}\n${path}`;
      const reading =
        this.#reading.get(key) ?? this.#recallOrHash(fd, path, stats).finally(() => this.#reading.delete(key));
      this.#reading.set(key, reading);
      const digest = await reading;
      if (!digest) return { changed: true, error: 'changed while it was read' };
      const changed = sinceMs !== undefined && findLatestChange(stats) >= sinceMs;
      return { digest: { sha256: digest }, size: Number(stats.size), ...(changed && { changed }) };
    } finally {
      closeSync(fd);
    }
  }

  async #recallOrHash(fd: number, path: string, stats: BigIntStats): Promise<string | undefined> {
    if (stats.size < MIN_CACHED_BYTES) return this.#hash(fd, stats);
    const record = join(this.#folder, sha256(path));
    const [, kept, version] = RECORD.exec(readIfPresent(record) ?? '') ?? [];
    if (version === formatVersion(stats)) return kept;
    // A second write within the same tick would leave the version as it is.
    const unsettledMs = findLatestChange(stats) - Date.now();
    if (unsettledMs >= 0) await setTimeout(Math.min(unsettledMs, COARSE_TICK_MS) + 1);
    const digest = await this.#hash(fd, stats);
    try {
      mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
      if (digest) publishFile(record, `${digest}\n${formatVersion(stats)}\n${path}`);
    } catch {
      // The digest is right even if a full disk cannot keep it.
    }
    return digest;
  }

  /** Undefined if the file changed meanwhile. Other files get a turn between chunks. */
  async #hash(fd: number, stats: BigIntStats): Promise<string | undefined> {
    const hash = createHash('sha256');
    for (let position = 0; position < stats.size; ) {
      if (position > 0) await setImmediate();
      const length = readSync(fd, this.#buffer, 0, this.#buffer.length, position);
      hash.update(this.#buffer.subarray(0, length));
      position += length;
      if (length === 0 || formatVersion(fstatSync(fd, { bigint: true })) !== formatVersion(stats)) return undefined;
    }
    return hash.digest('hex');
  }
}

/** The change time is part of it because, unlike the modification time, no program can set it back. */
function formatVersion({ ino, size, mtimeNs, ctimeNs }: BigIntStats): string {
  return `${ino} ${size} ${mtimeNs} ${ctimeNs}`;
}

function hasVersion(path: string, version?: string): boolean {
  try {
    return formatVersion(statSync(path, { bigint: true })) === version;
  } catch {
    return false;
  }
}

/** The latest time at which the file's last change can have been made. */
function findLatestChange({ ctimeMs, ctimeNs }: BigIntStats): number {
  return Number(ctimeMs) + (ctimeNs % 1_000_000_000n === 0n ? COARSE_TICK_MS : TICK_MS);
}

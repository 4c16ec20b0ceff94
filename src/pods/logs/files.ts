import { closeSync, fstatSync, openSync, read, rmSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { hasCode } from '../../errors/errors.js';
import { listIfPresent } from '../../host/files.js';

const readAt = promisify(read);
const CHUNK_BYTES = 128 * 1024;
const ROTATED_SUFFIX = /^\.(\d{8}-\d{6})(?:\.(\d+))?$/;

interface OpenFile {
  fd: number;
  inode: bigint;
  position: number;
}

/**
 * One log as a single sequence: its rotated files, then the current one. Files are held open and known by inode, so
 * that renaming or removing one neither loses the reader's place nor repeats anything.
 */
export class LogFiles {
  readonly #path: string;
  readonly #buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  /** The one being read comes first. */
  readonly #files: OpenFile[] = [];

  constructor(path: string) {
    this.#path = path;
  }

  /** Opens the files that are newer than those already open. */
  discover(): void {
    const newest = this.#files.at(-1)?.inode;
    if (newest !== undefined && readInode(this.#path) === newest) return;
    // Opened before the listing, so that a rotation in between shows this file twice rather than hides one.
    const current = openIfPresent(this.#path);
    try {
      const rotated = this.#rotatedPaths();
      const known = newest === undefined ? -1 : rotated.findIndex((path) => readInode(path) === newest);
      for (const path of rotated.slice(known + 1)) this.#append(openIfPresent(path));
    } finally {
      this.#append(current);
    }
  }

  /** Moves to the start of the last `count` records, reading backwards no further than that. */
  async seekToTail(count: number): Promise<void> {
    let newlinesLeft = count + 1;
    for (const [index, file] of [...this.#files.entries()].reverse()) {
      for (let end = fstatSync(file.fd).size; end > 0; end -= CHUNK_BYTES) {
        const start = Math.max(0, end - CHUNK_BYTES);
        const { bytesRead } = await readAt(file.fd, this.#buffer, 0, end - start, start);
        for (let at = bytesRead - 1; at >= 0; at--) {
          if (this.#buffer[at] !== 0x0a || --newlinesLeft > 0) continue;
          file.position = start + at + 1;
          this.#closeFirst(index);
          return;
        }
      }
    }
  }

  /** The next bytes, valid until the next call; `next-file` between two files; `end` when there is no more for now. */
  async next(): Promise<Buffer | 'next-file' | 'end'> {
    const [file, ...later] = this.#files;
    if (!file) return 'end';
    // A renamed file is written to until its writer moves on, which only content in a later file proves.
    const isComplete = later.some(({ fd }) => fstatSync(fd).size > 0);
    const { bytesRead } = await readAt(file.fd, this.#buffer, 0, CHUNK_BYTES, file.position);
    file.position += bytesRead;
    if (bytesRead > 0) return this.#buffer.subarray(0, bytesRead);
    if (!isComplete) return 'end';
    this.#closeFirst(1);
    return 'next-file';
  }

  /** Removes the rotated files that have been read, except any among the newest `kept`. */
  removeRead(kept: number): void {
    const rotated = this.#rotatedPaths();
    for (const path of rotated.slice(0, Math.max(0, rotated.length - kept))) {
      if (readInode(path) === this.#files[0]?.inode) return;
      rmSync(path, { force: true });
    }
  }

  /** How many files are open and not yet read to their end. */
  get backlog(): number {
    return this.#files.length;
  }

  close(): void {
    this.#closeFirst(this.#files.length);
  }

  #append(file: OpenFile | undefined): void {
    if (!file) return;
    if (this.#files.some(({ inode }) => inode === file.inode)) closeSync(file.fd);
    else this.#files.push(file);
  }

  #closeFirst(count: number): void {
    for (const { fd } of this.#files.splice(0, count)) closeSync(fd);
  }

  /** The oldest first. */
  #rotatedPaths(): string[] {
    const [folder, base] = [dirname(this.#path), basename(this.#path)];
    return listIfPresent(folder)
      .flatMap((name) => {
        const [, time, serial = ''] = (name.startsWith(base) && ROTATED_SUFFIX.exec(name.slice(base.length))) || [];
        return time ? [{ name, order: time + serial.padStart(12, '0') }] : [];
      })
      .sort((a, b) => (a.order < b.order ? -1 : 1))
      .map(({ name }) => join(folder, name));
  }
}

function readInode(path: string): bigint | undefined {
  return statSync(path, { bigint: true, throwIfNoEntry: false })?.ino;
}

function openIfPresent(path: string): OpenFile | undefined {
  try {
    const fd = openSync(path, 'r');
    return { fd, inode: fstatSync(fd, { bigint: true }).ino, position: 0 };
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    throw error;
  }
}

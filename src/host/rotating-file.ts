import { closeSync, existsSync, fstatSync, mkdirSync, openSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';

export interface Rotation {
  maxBytes: number;
  /** The current file included. */
  maxFiles: number;
}

/** A file that is appended to. When it is full it becomes `PATH.1`, that one `PATH.2`, and so on. One writer at a time. */
export class RotatingFile {
  readonly #path: string;
  readonly #rotation: Rotation;
  #fd: number | undefined;

  constructor(path: string, rotation: Rotation) {
    this.#path = path;
    this.#rotation = rotation;
  }

  /** Opens the file, unless it is open. `append` does so too. */
  open(): number {
    if (this.#fd === undefined) mkdirSync(dirname(this.#path), { recursive: true });
    return (this.#fd ??= openSync(this.#path, 'a', 0o600));
  }

  /** A text is never split between two files. */
  append(text: string): void {
    const { size, nlink } = fstatSync(this.open());
    // Someone has deleted it, to make room.
    if (nlink === 0) this.close();
    else if (size > 0 && size + Buffer.byteLength(text) > this.#rotation.maxBytes) this.#rotate();
    writeFileSync(this.open(), text);
  }

  close(): void {
    if (this.#fd !== undefined) closeSync(this.#fd);
    this.#fd = undefined;
  }

  #rotate(): void {
    this.close();
    const getRotatedName = (age: number): string => (age === 0 ? this.#path : `${this.#path}.${age}`);
    const oldest = this.#rotation.maxFiles - 1;
    rmSync(getRotatedName(oldest), { force: true });
    for (let age = oldest; age > 0; age--)
      if (existsSync(getRotatedName(age - 1))) renameSync(getRotatedName(age - 1), getRotatedName(age));
  }
}

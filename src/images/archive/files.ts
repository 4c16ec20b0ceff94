// The files of an image archive, whether it is a folder or a stream.
import { closeSync, openSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join, posix } from 'node:path';
import { errorMessage, UserError } from '../../errors/errors.js';
import { decompress } from '../install/decompress.js';
import type { LayerFile } from '../install/job.js';
import { MAX_DOCUMENT_BYTES } from '../oci/documents.js';
import { tooLargeError } from '../oci/resolve.js';

const MAX_FILES = 100_000;
const MAX_LINKS = 8;

export class ArchiveFiles {
  /** Takes a name with no `..` and no leading slash. */
  readonly #lookUp: (name: string) => LayerFile | undefined;

  constructor(lookUp: (name: string) => LayerFile | undefined) {
    this.#lookUp = lookUp;
  }

  has(name: string): boolean {
    return this.#lookUp(cleanName(name)) !== undefined;
  }

  file(name: string): LayerFile {
    const file = this.#lookUp(cleanName(name));
    if (file) return file;
    throw new UserError(`it lacks ${name.slice(0, 200)}; it is cut short, or was saved for another platform`);
  }

  read(name: string): Buffer {
    const { path, size } = this.file(name);
    if (size > MAX_DOCUMENT_BYTES) throw tooLargeError(name);
    return readFileSync(path);
  }
}

export function openFolderFiles(folder: string): ArchiveFiles {
  return new ArchiveFiles((name) => {
    const path = join(folder, name);
    const status = statSync(path, { throwIfNoEntry: false });
    return status?.isFile() ? { path, size: status.size, spooled: false } : undefined;
  });
}

/**
 * Writes a tar stream's files into `folder`, since the list of images may come last. They are stored under numbers,
 * and links are followed in memory, so nothing in the archive can choose a path on this machine.
 */
export async function spoolFiles(source: AsyncIterable<Buffer>, folder: string): Promise<ArchiveFiles> {
  const { Parser } = await import('tar/parse');
  const files = new Map<string, LayerFile>();
  const links = new Map<string, string>();
  let count = 0;
  let fd: number | undefined;
  const closeFile = (): void => {
    if (fd !== undefined) closeSync(fd);
    fd = undefined;
  };

  const parser = new Parser({
    onwarn(code, message) {
      const cause = count === 0 ? 'it is empty or is not a tar archive' : 'it is damaged or cut short; copy it again';
      throw new UserError(cause, { cause: `${code}: ${errorMessage(message)}` });
    },
    onReadEntry(entry) {
      if (++count > MAX_FILES)
        throw new UserError(`it has more than ${MAX_FILES} files, so it is not an image archive`);
      const { type, size, linkpath = '' } = entry;
      const name = cleanName(entry.path);
      if (type === 'Link') links.set(name, cleanName(linkpath));
      if (type === 'SymbolicLink') links.set(name, cleanName(posix.resolve('/', name, '..', linkpath)));
      if (type !== 'File' && type !== 'OldFile') return entry.resume();
      const path = join(folder, `file-${count}`);
      files.set(name, { path, size, spooled: true });
      const opened = openSync(path, 'wx', 0o600);
      fd = opened;
      entry.on('end', closeFile).on('data', (chunk) => writeFileSync(opened, chunk));
    },
  });
  let isAtEnd = false;
  parser.on('eof', () => {
    isAtEnd = true;
  });
  try {
    // Every entry is consumed as it is parsed, so the parser holds nothing back, and its faults surface here.
    for await (const chunk of (await decompress(source)).content) {
      // The parser would keep what follows the archive's end. It is read on only for the compression's checksum.
      if (!isAtEnd) parser.write(chunk);
      else if (count === 0) break;
    }
    parser.end();
  } finally {
    closeFile();
  }

  return new ArchiveFiles((name) => {
    let target = name;
    for (let hops = 0; hops < MAX_LINKS; hops++) target = links.get(target) ?? target;
    return files.get(target);
  });
}

function cleanName(name: string): string {
  return posix.resolve('/', name).slice(1);
}

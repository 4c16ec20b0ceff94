// A log that somebody must get whole. A file in its folder tells every writer, the keeper too (native/keeper/log.h),
// to keep each byte and to leave the removal of rotated files to that reader.
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const MARKER = '.verbatim';

/** Call it before the container is created. `folder` holds the logs of its runs. */
export function markVerbatim(folder: string): void {
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, MARKER), '');
}

export function isVerbatim(folder: string): boolean {
  return existsSync(join(folder, MARKER));
}

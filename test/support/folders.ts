import { spawnSync } from 'node:child_process';
import { chmodSync, mkdirSync, mkdtempSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';

const made: string[] = [];

// The sandbox removes everything itself, once no mount is left that could lead elsewhere.
process.on('exit', () => {
  if (process.env.SKIFF_TEST_SANDBOX || made.length === 0) return;
  spawnSync('chmod', ['-R', 'u+rwX', ...made]);
  spawnSync('rm', ['-rf', '--one-file-system', ...made]);
});

/** A new folder that any user can enter, holding `files` (by relative path). It is removed after the tests. */
export function temporaryFolder(files: Record<string, string | Uint8Array> = {}): string {
  const folder = mkdtempSync(join(tmpdir(), 'skiff-'));
  made.push(folder);
  chmodSync(folder, 0o755);
  writeFiles(folder, files);
  return folder;
}

export function writeFiles(folder: string, files: Record<string, string | Uint8Array>): void {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
}

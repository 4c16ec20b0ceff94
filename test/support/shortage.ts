import { join } from 'node:path';
import { execa } from 'execa';
import { temporaryFolder } from './folders.js';

/**
 * Runs a module in a process of its own, beside `files`, and gives what it printed. It can call `exhaust()`, which takes
 * every free descriptor, and `release()`, which gives them back. It imports the project's source from `src/`.
 */
export async function withFewDescriptors(body: string, files: Record<string, string> = {}): Promise<string> {
  const main = `
    import { closeSync, openSync } from 'node:fs';
    const { stdout } = process;
    const held = [];
    const exhaust = () => { try { for (;;) held.push(openSync('/dev/null')); } catch {} };
    const release = () => held.splice(0).forEach((fd) => closeSync(fd));
    ${body.replaceAll("from 'src/", `from '${new URL('../../src/', import.meta.url)}`)}`;
  const path = join(temporaryFolder({ ...files, 'main.mjs': main }), 'main.mjs');
  return (await execa('sh', ['-c', 'ulimit -n 64 && exec "$@"', 'sh', process.execPath, path])).stdout;
}

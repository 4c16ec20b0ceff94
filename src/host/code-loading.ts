import { closeSync, openSync } from 'node:fs';
import files from 'node:fs/promises';
import modules from 'node:module';
import { hasCode } from '../errors/errors.js';
import { sleep } from '../time/timers.js';

type LoadHook = (url: string, context: unknown, next: (url: string, context: unknown) => unknown) => unknown;

const RETRY_MS = 200;

/**
 * Keeps `import()` from failing for lack of descriptors. Node.js remembers a module that it could not read, and every
 * module that imports it, for the life of the process, so a later `import()` is no remedy.
 * This touches the whole process, so it is for commands and not for the library.
 */
export function protectCodeLoading(): void {
  const { registerHooks } = modules as { registerHooks?: (hooks: { load: LoadHook }) => unknown };
  if (registerHooks) registerHooks({ load: loadWithSpareDescriptor() });
  else waitInModuleReads();
}

/** From Node.js 22.15. These hooks cannot wait, so a descriptor is kept for them. */
function loadWithSpareDescriptor(): LoadHook {
  let spare = takeDescriptor();
  return (url, context, next) => {
    if (spare !== undefined) closeSync(spare);
    try {
      return next(url, context);
    } finally {
      spare = takeDescriptor();
    }
  };
}

function takeDescriptor(): number | undefined {
  try {
    return openSync('/', 'r');
  } catch {
    return undefined;
  }
}

/** Before that, hooks cost a thread. But modules are read by URL with `readFile` of `fs/promises`, which can wait. */
function waitInModuleReads(): void {
  const { readFile } = files;
  const readModule = async (url: URL): Promise<Buffer> => {
    for (;;) {
      try {
        return await readFile(url);
      } catch (error) {
        if (!hasCode(error, 'EMFILE', 'ENFILE')) throw error;
        await sleep(RETRY_MS);
      }
    }
  };
  files.readFile = ((path, options) =>
    path instanceof URL && !options ? readModule(path) : readFile(path, options)) as typeof readFile;
}

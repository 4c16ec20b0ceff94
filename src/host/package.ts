import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = findRoot(dirname(fileURLToPath(import.meta.url)));
/** Read with the code, which it describes even after an upgrade, and before descriptors can run out. */
const { version } = JSON.parse(readFileSync(packageFile('package.json'), 'utf8')) as { version: string };

/** The path of a file that ships with this package, such as `packageFile('proto/cri.proto')`. */
export function packageFile(path: string): string {
  return join(root, path);
}

/** The path of the program built from `native/<name>/`. */
export function nativeProgram(name: string): string {
  return packageFile(`dist/native/skiff-${name}`);
}

/** This file runs bundled or compiled, at different depths below the package. */
function findRoot(folder: string): string {
  return folder === '/' || existsSync(join(folder, 'package.json')) ? folder : findRoot(dirname(folder));
}

export function packageVersion(): string {
  return version;
}

/** The Kubernetes release whose kubelet this agent follows. Tools parse the version, so Skiff's own is a suffix. */
export function kubeletVersion(): string {
  return `v1.34.0+skiff-${version}`;
}

import { loadSync, type PackageDefinition } from '@grpc/proto-loader';
import { packageFile } from '../host/package.js';

/**
 * Reads a file of proto/, with the options that its types were generated for.
 * Never call it while a module loads: Node.js would remember a failed read for the life of the process.
 */
export function loadDefinitions(file: string): PackageDefinition {
  return loadSync(packageFile(`proto/${file}`), { longs: Number, enums: String, defaults: true });
}

/** Reads one service of such a file. `Service` is its generated `…Definition` type. */
// oxlint-disable-next-line typescript/no-unnecessary-type-parameters
export function loadService<Service>(file: string, name: string): Service {
  return loadDefinitions(file)[name] as Service;
}

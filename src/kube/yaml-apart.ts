import { execFile } from 'node:child_process';
import { UserError } from '../errors/errors.js';
import { packageFile } from '../host/package.js';

/**
 * The values of a file's documents, as `parseYaml` gives them, but read in a short-lived process. A library that has
 * been loaded stays in memory for good, which is too much to pay for a file that is read once.
 */
export async function parseYamlApart(content: Buffer | string, name: string): Promise<unknown[]> {
  try {
    return [JSON.parse(content.toString())];
  } catch {
    // Not plain JSON.
  }
  const printed = await new Promise<string>((resolve, reject) => {
    const args = [packageFile('dist/yaml-to-json.js'), name];
    const child = execFile(process.execPath, args, { maxBuffer: 64 * 2 ** 20 }, (error, stdout) =>
      error ? reject(error) : resolve(stdout),
    );
    // If the child ends early, its exit says why.
    child.stdin?.on('error', () => {}).end(content);
  });
  const { documents, error }: { documents?: unknown[]; error?: string } = JSON.parse(printed);
  if (!documents) throw new UserError(error);
  return documents;
}

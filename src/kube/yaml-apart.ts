import { UserError } from '../errors/errors.js';
import { askProgram } from '../host/children.js';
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
  const args = [packageFile('dist/yaml-to-json.js'), name];
  const answer = await askProgram(process.execPath, args, { input: content, maxBuffer: 64 * 2 ** 20 });
  if (answer.error) throw answer.error;
  const { documents, error }: { documents?: unknown[]; error?: string } = JSON.parse(answer.stdout);
  if (!documents) throw new UserError(error);
  return documents;
}

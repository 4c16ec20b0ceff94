// A program: reads YAML on its standard input, and prints `{ documents }` or `{ error }`. See yaml-apart.ts.
import { buffer } from 'node:stream/consumers';
import { messageOf } from '../errors/errors.js';
import { parseYaml } from './yaml.js';

const [name = 'input'] = process.argv.slice(2);
try {
  const documents = parseYaml(await buffer(process.stdin), name).map(({ value }) => value);
  process.stdout.write(JSON.stringify({ documents }));
} catch (error) {
  process.stdout.write(JSON.stringify({ error: messageOf(error) }));
}

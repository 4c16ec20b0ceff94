// A program: parses the YAML on its standard input, and prints a serialized `ParserReply`. See yaml-apart.ts.
import { buffer } from 'node:stream/consumers';
import { serialize } from 'node:v8';
import { errorMessage } from '../errors/errors.js';
import { parseValues } from './yaml.js';
import type { ParserReply } from './yaml-apart.js';

const { name, options } = JSON.parse(process.argv[2] ?? '');
let reply: ParserReply;
try {
  const documents = parseValues(await buffer(process.stdin), name, options).map(
    ({ value, position: { children, ...position } }) => ({ value, position, children: serialize(children) }),
  );
  reply = { documents };
} catch (error) {
  reply = { error: errorMessage(error) };
}
process.stdout.write(serialize(reply).toString('base64'));

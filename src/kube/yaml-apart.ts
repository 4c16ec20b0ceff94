// Parses YAML in a short-lived process, without loading the library into this one.
import { deserialize } from 'node:v8';
import { UserError } from '../errors/errors.js';
import { runProgram } from '../host/children.js';
import { packageFile } from '../host/package.js';
import type { Position, PositionedValue, YamlOptions } from './yaml-values.js';

/** The positions of a document's fields are most of the reply, and few documents need them, so they stay serialized. */
export type ParserReply = { documents: (PositionedValue & { children: Buffer })[] } | { error: string };

const TIMEOUT_MS = 60_000;
const MAX_HEAP_MIB = 1024;
const MAX_REPLY_BYTES = 256 * 2 ** 20;

/**
 * The values of a file's documents. A library that has been loaded stays in memory for good, which is too much to pay
 * for a file that is read once.
 */
export async function parseYamlApart(content: Buffer | string, name: string): Promise<unknown[]> {
  try {
    return [JSON.parse(content.toString())];
  } catch {
    // Not plain JSON.
  }
  return (await runParser(content, name, {})).map(({ value }) => value);
}

export async function runParser(
  input: Buffer | string,
  name: string,
  options: YamlOptions,
): Promise<PositionedValue[]> {
  const program = packageFile('dist/yaml-main.js');
  const args = [`--max-old-space-size=${MAX_HEAP_MIB}`, program, JSON.stringify({ name, options })];
  const limits = { timeoutMs: TIMEOUT_MS, maxOutputBytes: MAX_REPLY_BYTES };
  const { error, stdout, stderr } = await runProgram(process.execPath, args, { input, ...limits });
  if (error?.code === 'ETIMEDOUT' || stderr.includes('heap out of memory')) {
    throw new UserError(`${name}: parsing it takes over ${TIMEOUT_MS / 1000} s or ${MAX_HEAP_MIB} MiB; split it`);
  }
  if (error) throw new Error(`the YAML parser ${error.message}. ${stderr}`.trim(), { cause: error });
  const reply: ParserReply = deserialize(Buffer.from(stdout.toString(), 'base64'));
  if ('error' in reply) throw new UserError(reply.error);
  return reply.documents.map(({ value, position, children }) => {
    let decoded: Position['children'];
    const lazy = {
      ...position,
      get children(): Position['children'] {
        return (decoded ??= deserialize(children));
      },
    };
    return { value, position: lazy };
  });
}

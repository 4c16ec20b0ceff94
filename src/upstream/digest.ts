import { createHash } from 'node:crypto';
import { stringifyExact } from './exact-json.js';

/** Names a value in 32 hexadecimal digits, which suit a label and a file name alike. */
export function digestOf(value: unknown): string {
  return createHash('sha256').update(stringifyExact(value)).digest('hex').slice(0, 32);
}

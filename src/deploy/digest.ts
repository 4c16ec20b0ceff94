import { sha256 } from '../host/sha256.js';
import { stringifyExact } from './exact-json.js';

/** Names a value in 32 hexadecimal digits, which suit a label and a file name alike. */
export function computeDigest(value: unknown): string {
  return sha256(stringifyExact(value)).slice(0, 32);
}

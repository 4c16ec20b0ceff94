import { createHash, type Hash } from 'node:crypto';
import { UserError } from '../../errors/errors.js';

/** Digests content piece by piece, with the algorithm of the digest that it should have. */
export class Digester {
  readonly #algorithm: string;
  readonly #hash: Hash;

  constructor(expected?: string) {
    this.#algorithm = expected?.startsWith('sha512:') ? 'sha512' : 'sha256';
    this.#hash = createHash(this.#algorithm);
  }

  add(bytes: Uint8Array | string): this {
    this.#hash.update(bytes);
    return this;
  }

  finish(): string {
    return `${this.#algorithm}:${this.#hash.digest('hex')}`;
  }
}

export function computeDigest(content: Uint8Array | string, expected?: string): string {
  return new Digester(expected).add(content).finish();
}

export function getDigestHex(digest: string): string {
  return digest.slice(digest.indexOf(':') + 1);
}

export function checkDigest(what: string, actual: string, expected: string): void {
  if (actual !== expected) throw new UserError(`${what} is damaged: its digest is ${actual}, not ${expected}`);
}

import { readFileSync } from 'node:fs';
import { errorMessage, UserError } from '../errors/errors.js';
import type { Credential, Credentials } from './endpoint.js';

const REREAD_MS = 60_000;

export function bearer(token: string): string {
  const trimmed = token.trim();
  if (/^[\x21-\x7e]+$/.test(trimmed)) return `Bearer ${trimmed}`;
  throw new UserError('the token is empty, or holds spaces or characters that no token has; copy it again, whole');
}

export function createTokenCredentials(token: string): Credentials {
  const credential = { authorization: bearer(token) };
  return { current: () => credential };
}

/**
 * A credential in files that others rotate. It is read now, then again when it is used after a minute or a refusal.
 * If it cannot be read at that moment, as in the middle of a rotation, the last one stands.
 */
export function createRotatingCredentials(read: () => Credential): Credentials {
  let credential = read();
  let staleAt = Date.now() + REREAD_MS;
  return {
    current(): Credential {
      if (Date.now() < staleAt) return credential;
      try {
        credential = read();
        staleAt = Date.now() + REREAD_MS;
      } catch {
        // The next request tries again.
      }
      return credential;
    },
    refused(): void {
      staleAt = 0;
    },
  };
}

export function readCredentialFile(path: string, what: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    throw new UserError(`cannot read ${what}: ${errorMessage(error)}`, { cause: error });
  }
}

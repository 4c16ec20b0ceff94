// The files that people hand to `agent receipts`.

import { createHash, createPublicKey, type KeyObject, X509Certificate } from 'node:crypto';
import { createReadStream, readFileSync, statSync } from 'node:fs';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { InvalidArgumentError } from 'commander';
import { errorMessage, UserError } from '../../errors/errors.js';
import { parseCertificates } from '../../net/pem.js';
import { parseReceipt, type Receipt } from '../../seal/receipts/envelope.js';

/** Room for a million files in one receipt. */
const MAX_RECEIPT_BYTES = 500 << 20;

/** `-` is standard input. */
export function readReceiptFile(path: string): Receipt {
  try {
    if (path !== '-' && statSync(path).size > MAX_RECEIPT_BYTES) throw new Error('it is larger than 500 MiB');
    const bytes = readFileSync(path === '-' ? 0 : path);
    return parseReceipt(legacyHookDecode(bytes));
  } catch (cause) {
    throw new UserError(`${path} is not a receipt as "agent receipts export" writes one: ${errorMessage(cause)}`, {
      cause,
    });
  }
}

export async function hashFile(path: string): Promise<string> {
  const hash = createHash('sha256');
  try {
    for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) hash.update(chunk as Buffer);
  } catch (cause) {
    throw new UserError(`cannot read ${path}: ${errorMessage(cause)}`, { cause });
  }
  return hash.digest('hex');
}

/** Reads a repeatable flag that names a bundle of certificates in PEM, or one in DER. */
export function addCertificates(path: string, earlier: X509Certificate[] = []): X509Certificate[] {
  return [...earlier, ...parseFlagFile(path, 'certificate', parseCertificates)];
}

export function addPublicKey(path: string, earlier: KeyObject[] = []): KeyObject[] {
  return [...earlier, parseFlagFile(path, 'public key in PEM', createPublicKey)];
}

function parseFlagFile<T>(path: string, what: string, parse: (bytes: Buffer) => T): T {
  let bytes: Buffer | undefined;
  try {
    bytes = readFileSync(path);
    return parse(bytes);
  } catch (error) {
    throw new InvalidArgumentError(bytes ? `It holds no ${what}.` : errorMessage(error));
  }
}

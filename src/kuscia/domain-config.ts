// The ConfigMap in which a domain keeps its own settings. The control plane stores it, so the values are encrypted.
import { constants, createPublicKey, type KeyObject, privateDecrypt, publicEncrypt } from 'node:crypto';
import type { KubeClient } from '../kube/client.js';
import { apiPath } from '../kube/paths.js';
import type { ConfigMap } from '../kube/types.js';
import type { Identity } from './identity.js';

export const DOMAIN_CONFIG = 'domain-config';

const PUBLIC_KEY_ENTRY = 'domain-public-key';
const OAEP = { padding: constants.RSA_PKCS1_OAEP_PADDING, oaepHash: 'sha256' };
/** What OAEP with SHA-256 takes from each block. */
const PADDING_BYTES = 66;

export function encryptSetting(key: KeyObject, text: string): string {
  const blocks = split(Buffer.from(text), getBlockBytes(key) - PADDING_BYTES);
  return Buffer.concat(blocks.map((block) => publicEncrypt({ key, ...OAEP }, block))).toString('base64');
}

/** Undefined if it was not encrypted for this key. A long value lets other work run between its blocks. */
export async function decryptSetting(key: KeyObject, stored: string): Promise<string | undefined> {
  const plain: Buffer[] = [];
  for (const block of split(Buffer.from(stored, 'base64'), getBlockBytes(key))) {
    if (plain.length > 0) await new Promise(setImmediate);
    try {
      plain.push(privateDecrypt({ key, ...OAEP }, block));
    } catch {
      return undefined;
    }
  }
  return Buffer.concat(plain).toString();
}

/** Adds the domain's public key to its settings if no other part of Kuscia has yet. */
export async function publishPublicKey(client: KubeClient, identity: Identity, signal: AbortSignal): Promise<void> {
  const path = apiPath('v1', 'configmaps', identity.domainId, DOMAIN_CONFIG);
  const settings = await client.find<ConfigMap>(path, { signal });
  if (!settings || settings.data?.[PUBLIC_KEY_ENTRY] !== undefined) return;
  const pem = createPublicKey(identity.key).export({ type: 'pkcs1', format: 'pem' });
  const data = { [PUBLIC_KEY_ENTRY]: encryptSetting(identity.key, Buffer.from(pem).toString('base64')) };
  await client.patch(path, 'merge', { data }, { signal });
}

function getBlockBytes(key: KeyObject): number {
  return Math.ceil((key.asymmetricKeyDetails?.modulusLength ?? 0) / 8);
}

function split(bytes: Buffer, size: number): Buffer[] {
  return Array.from({ length: Math.ceil(bytes.length / size) }, (_, at) => bytes.subarray(at * size, (at + 1) * size));
}

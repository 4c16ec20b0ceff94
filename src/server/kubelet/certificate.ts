import { createPrivateKey, generateKeyPairSync, type KeyObject, X509Certificate } from 'node:crypto';
import { mkdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { publishFile, readIfPresent } from '../../host/files.js';

const VALID_DAYS = 10 * 365;
const RENEW_BEFORE_MS = 365 * 86_400_000;

/**
 * Makes sure that `file` holds a serving certificate for this node, its issuer and its key. One that is there is kept,
 * since callers may have pinned it, unless it is damaged, near its end, or for another name or address.
 */
export async function ensureServingCertificate(file: string, node: { name: string; ip: string }): Promise<void> {
  if (isStillValid(readIfPresent(file), node)) return;
  const { Authority, createSelfSignedAuthority } = await import('../../pki/authority.js');
  const [issuer, own] = [createKeyPair(), createKeyPair()];
  const issuerPem = createSelfSignedAuthority('skiff-serving-ca', issuer.privateKey, issuer.publicKey);
  const certificate = new Authority(new X509Certificate(issuerPem), issuer.privateKey, issuerPem).issue({
    commonName: node.name.slice(0, 64),
    publicKey: own.publicKey,
    usage: 'server',
    dnsNames: [node.name],
    addresses: [node.ip],
    validDays: VALID_DAYS,
  });
  mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  publishFile(file, certificate + issuerPem + own.privateKey.export({ type: 'pkcs8', format: 'pem' }).toString());
}

function isStillValid(pem: string | undefined, { name, ip }: { name: string; ip: string }): boolean {
  if (!pem) return false;
  try {
    const certificate = new X509Certificate(pem);
    const isCurrent =
      Date.parse(certificate.validFrom) < Date.now() && Date.parse(certificate.validTo) > Date.now() + RENEW_BEFORE_MS;
    const isOurs = certificate.checkHost(name) !== undefined && certificate.checkIP(ip) !== undefined;
    return isCurrent && isOurs && certificate.checkPrivateKey(createPrivateKey(pem));
  } catch {
    return false;
  }
}

function createKeyPair(): { privateKey: KeyObject; publicKey: Buffer } {
  const { privateKey, publicKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  return { privateKey, publicKey: publicKey.export({ type: 'spki', format: 'der' }) };
}

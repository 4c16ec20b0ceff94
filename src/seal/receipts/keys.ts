// The node's signing key, its certificate, and the public keys that it has had. Change them only under the log's lock.
import { createPrivateKey, createPublicKey, generateKeyPairSync, type KeyObject, X509Certificate } from 'node:crypto';
import { renameSync } from 'node:fs';
import { readIfPresent } from '../../host/files.js';
import { Authority, createSelfSignedAuthority } from '../../pki/authority.js';
import { computeKeyId, type Signer } from './envelope.js';
import { commitFile, type ReceiptPaths } from './layout.js';

/** The domain's CA also certifies keys that pods hold. This unit and the use for code signing set a node's apart. */
const UNIT = 'Skiff receipts';
const CODE_SIGNING = '1.3.6.1.5.5.7.3.3';
const VALID_DAYS = 3650;
/** A certificate is renewed this long before it ends, so that no receipt is dated after its end. */
const RENEWAL_MS = 86_400_000;

export interface CertificateAuthority {
  certificate: X509Certificate;
  key: KeyObject;
}

export interface SignerOptions {
  nodeName: string;
  /** Without one, the present certificate is kept, or a self-signed one is made. */
  authority?: CertificateAuthority;
  warn(message: string): void;
}

/** A key of this node, and the numbers of the first and the last receipt that it may have signed. */
export interface PublicKeyRecord {
  keyId: string;
  key: KeyObject;
  first: number;
  last: number;
}

/** The signer of receipt `nextNumber`. Makes the key and the certificate where they are missing or no longer fit. */
export function loadSigner(paths: ReceiptPaths, nextNumber: number, options: SignerOptions): Signer {
  const privateKey = readPrivateKey(paths, options) ?? generateKey(paths);
  const publicKey = createPublicKey(privateKey);
  const keyId = computeKeyId(publicKey);
  const known = readPublicKeys(paths);
  if (known.at(-1)?.keyId !== keyId) {
    const pem = publicKey.export({ type: 'spki', format: 'pem' });
    const record = JSON.stringify({ first: known.length > 0 ? nextNumber : 1, publicKey: pem });
    commitFile(paths.publicKeys, `${[...readRecords(paths), record].join('\n')}\n`);
  }
  let certificate = readIfPresent(paths.certificate);
  if (!certificate || !isUsable(certificate, privateKey, options.authority)) {
    certificate = certify(privateKey, options);
    commitFile(paths.certificate, certificate);
  }
  return { privateKey, keyId, certificate };
}

/** Overwrites the private key. The next {@link loadSigner} records and certifies it. */
export function generateKey(paths: ReceiptPaths): KeyObject {
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  commitFile(paths.privateKey, privateKey.export({ type: 'pkcs8', format: 'pem' }).toString());
  return privateKey;
}

/** The oldest first. A damaged record trusts no key, so verifying names the receipts that depended on it. */
export function readPublicKeys(paths: ReceiptPaths): PublicKeyRecord[] {
  const records = readRecords(paths).flatMap((line) => {
    try {
      const { first, publicKey } = JSON.parse(line) as { first: number; publicKey: string };
      const key = createPublicKey(publicKey);
      return [{ keyId: computeKeyId(key), key, first }];
    } catch {
      return [];
    }
  });
  return records.map((record, at) => ({ ...record, last: (records[at + 1]?.first ?? Infinity) - 1 }));
}

/** The node's name, as its certificate has it. */
export function readCertifiedName(paths: ReceiptPaths): string | undefined {
  const pem = readIfPresent(paths.certificate) ?? '';
  return tryParsing(() => /^CN=(.*)$/m.exec(new X509Certificate(pem).subject)?.[1]);
}

/** The CA's own dates are not judged: a renewed CA still vouches for what its key certified before. */
export function isIssuedBy(certificate: X509Certificate, authority: X509Certificate): boolean {
  return authority.ca && certificate.checkIssued(authority) && certificate.verify(authority.publicKey);
}

export function isForReceipts({ keyUsage, subject }: X509Certificate): boolean {
  return keyUsage?.includes(CODE_SIGNING) && subject.split('\n').includes(`OU=${UNIT}`);
}

function readRecords(paths: ReceiptPaths): string[] {
  return (readIfPresent(paths.publicKeys) ?? '').split('\n').filter(Boolean);
}

function readPrivateKey(paths: ReceiptPaths, options: SignerOptions): KeyObject | undefined {
  const pem = readIfPresent(paths.privateKey);
  if (pem === undefined) return undefined;
  const key = tryParsing(() => createPrivateKey(pem));
  if (key?.asymmetricKeyDetails?.namedCurve === 'prime256v1') return key;
  const kept = `${paths.privateKey}.damaged-${Date.now()}`;
  renameSync(paths.privateKey, kept);
  options.warn(
    `${paths.privateKey} holds no P-256 private key; it is kept as ${kept}, and a new key signs from now on`,
  );
  return undefined;
}

function isUsable(pem: string, privateKey: KeyObject, authority?: CertificateAuthority): boolean {
  const certificate = tryParsing(() => new X509Certificate(pem));
  if (!certificate?.checkPrivateKey(privateKey)) return false;
  const now = Date.now();
  if (now < Date.parse(certificate.validFrom) || now + RENEWAL_MS > Date.parse(certificate.validTo)) return false;
  return !authority || isIssuedBy(certificate, authority.certificate);
}

function certify(privateKey: KeyObject, { nodeName, authority }: SignerOptions): string {
  const publicKey = createPublicKey(privateKey).export({ type: 'spki', format: 'der' });
  if (!authority) return createSelfSignedAuthority(nodeName, privateKey, publicKey);
  const issuer = new Authority(authority.certificate, authority.key, authority.certificate.toString());
  return issuer.issue({ commonName: nodeName, unit: UNIT, publicKey, usage: 'codeSigning', validDays: VALID_DAYS });
}

export function tryParsing<T>(parse: () => T): T | undefined {
  try {
    return parse();
  } catch {
    return undefined;
  }
}

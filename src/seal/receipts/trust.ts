// Judges one receipt's signature and signer.
import { type KeyObject, X509Certificate } from 'node:crypto';
import { sha256 } from '../../host/sha256.js';
import { computeKeyId, isSignedBy, type Receipt } from './envelope.js';
import { isForReceipts, isIssuedBy, type PublicKeyRecord, tryParsing } from './keys.js';

/** A signer must satisfy each that is given. */
export interface Trust {
  /** One of these certified it, or is its own self-signed certificate. */
  authorities?: X509Certificate[];
  keys?: PublicKeyRecord[];
}

interface Certified {
  pem: string;
  digest: string;
  key: KeyObject;
  keyId: string;
  validFrom: number;
  validTo: number;
  problem?: string;
}

/** Trusts a key for every receipt. */
export function trustKey(key: KeyObject): PublicKeyRecord {
  return { key, keyId: computeKeyId(key), first: 1, last: Infinity };
}

/** The function that it returns says what is wrong with a receipt, in words that follow "receipt 7", if anything is. */
export function createChecker({ authorities, keys }: Trust): (receipt: Receipt) => string | undefined {
  // A log has long stretches with one certificate, which costs more to check than a receipt does.
  let signer: Certified | undefined;
  return ({ envelope, number, statement: { predicate } }) => {
    const [{ cert, keyid }] = envelope.signatures;
    if (signer?.pem !== cert) signer = tryParsing(() => readCertificate(cert, authorities));
    if (!signer) return 'was changed: its certificate cannot be read';
    if (!isSignedBy(envelope, signer.key)) return 'was changed: its signature does not match';
    if (signer.digest !== predicate.node.certificate.sha256 || signer.keyId !== keyid) {
      return 'was changed: it carries another certificate or key ID than it was signed with';
    }
    if (signer.problem) return signer.problem;
    const recordedAt = Date.parse(predicate.recordedAt);
    if (!(recordedAt >= signer.validFrom && recordedAt <= signer.validTo)) {
      return "is dated outside its certificate's validity";
    }
    const records = keys?.filter((record) => record.keyId === keyid);
    if (!records || records.some(({ first, last }) => first <= number && number <= last)) return undefined;
    const whose = records.length > 0 ? 'a key that the node did not use at that point' : 'a foreign key';
    return `is signed by ${whose}, ${keyid.slice(0, 16)}`;
  };
}

function readCertificate(pem: string, authorities?: X509Certificate[]): Certified {
  const certificate = new X509Certificate(pem);
  return {
    pem,
    digest: sha256(pem),
    key: certificate.publicKey,
    keyId: computeKeyId(certificate.publicKey),
    validFrom: Date.parse(certificate.validFrom),
    validTo: Date.parse(certificate.validTo),
    problem: authorities && checkIssuer(certificate, authorities),
  };
}

function checkIssuer(certificate: X509Certificate, authorities: X509Certificate[]): string | undefined {
  if (authorities.some(({ raw }) => raw.equals(certificate.raw))) return undefined;
  if (!authorities.some((authority) => isIssuedBy(certificate, authority))) {
    return `is signed by a key that the given CA did not certify; its issuer is ${certificate.issuer.replaceAll('\n', ', ')}`;
  }
  return isForReceipts(certificate) ? undefined : 'is signed by a key that the CA certified for another use';
}

import { createHash, createPublicKey, type KeyObject, randomBytes, sign, type X509Certificate } from 'node:crypto';
import { encodeIp } from '../net/address.js';
import { element, objectId, readChildren, readContent, sequence, TAG, time } from './der.js';

export interface Subject {
  commonName: string;
  organization?: string;
  unit?: string;
  /** As SubjectPublicKeyInfo, in DER. */
  publicKey: Buffer;
  usage: 'server' | 'client' | 'codeSigning';
  dnsNames?: string[];
  addresses?: string[];
  validDays: number;
}

const DAY_MS = 86_400_000;
/** Certificates start this long ago, so that a peer whose clock is behind accepts them. */
const CLOCK_SKEW_MS = DAY_MS;

const ID = {
  commonName: objectId('2.5.4.3'),
  organization: objectId('2.5.4.10'),
  extensionRequest: objectId('1.2.840.113549.1.9.14'),
  unit: objectId('2.5.4.11'),
  subjectKey: objectId('2.5.29.14'),
  keyUsage: objectId('2.5.29.15'),
  alternativeNames: objectId('2.5.29.17'),
  basicConstraints: objectId('2.5.29.19'),
  authorityKey: objectId('2.5.29.35'),
  extendedKeyUsage: objectId('2.5.29.37'),
  server: objectId('1.3.6.1.5.5.7.3.1'),
  client: objectId('1.3.6.1.5.5.7.3.2'),
  codeSigning: objectId('1.3.6.1.5.5.7.3.3'),
};
const SHA256_WITH_RSA = sequence(objectId('1.2.840.113549.1.1.11'), element(TAG.null));
const SHA256_WITH_ECDSA = sequence(objectId('1.2.840.10045.4.3.2'));
const TRUE = element(TAG.boolean, Buffer.of(0xff));
// Each starts with the count of unused bits.
const SIGNS = element(TAG.bitString, Buffer.of(7, 0x80));
const SIGNS_AND_CERTIFIES = element(TAG.bitString, Buffer.of(2, 0x84));

/** A certificate authority with an RSA or elliptic-curve key. */
export class Authority {
  /** What peers must trust, in PEM. */
  readonly pem: string;
  readonly certificate: X509Certificate;
  readonly key: KeyObject;
  readonly #name: Buffer;
  readonly #keyId: Buffer[];

  constructor(certificate: X509Certificate, key: KeyObject, pem: string) {
    const fields = readChildren(readChildren(certificate.raw)[0] as Buffer);
    const hasVersion = fields[0]?.[0] === TAG.explicit;
    const keyId = findSubjectKeyId(fields);
    this.pem = pem;
    this.certificate = certificate;
    this.key = key;
    // Copied byte for byte, since some verifiers compare names that way.
    this.#name = fields[hasVersion ? 5 : 4] as Buffer;
    this.#keyId = keyId ? [extension(ID.authorityKey, sequence(element(TAG.implicit, keyId)))] : [];
  }

  /** Returns the certificate in PEM. */
  issue(subject: Subject): string {
    return certify(this.key, {
      // The leading byte keeps it positive and in its shortest form.
      serial: Buffer.concat([Buffer.of(1), randomBytes(15)]),
      issuer: this.#name,
      subject: encodeName(subject),
      publicKey: subject.publicKey,
      validDays: subject.validDays,
      extensions: [
        extension(ID.keyUsage, SIGNS, TRUE),
        extension(ID.extendedKeyUsage, sequence(ID[subject.usage])),
        ...this.#keyId,
        ...encodeAlternativeNames(subject),
      ],
    });
  }
}

/** A domain's own CA certificate, as Kuscia makes it, in PEM. */
export function createSelfSignedAuthority(commonName: string, key: KeyObject, publicKey: Buffer): string {
  const name = encodeName({ commonName });
  return certify(key, {
    serial: Buffer.of(1),
    issuer: name,
    subject: name,
    publicKey,
    validDays: 50 * 365.25,
    extensions: [
      extension(ID.keyUsage, SIGNS_AND_CERTIFIES, TRUE),
      extension(ID.extendedKeyUsage, sequence(ID.client, ID.server)),
      extension(ID.basicConstraints, sequence(TRUE), TRUE),
    ],
  });
}

/** A PKCS #10 request, in PEM, that another authority certify `key`. */
export function createSigningRequest(
  subject: Omit<Subject, 'publicKey' | 'usage' | 'validDays'>,
  key: KeyObject,
): string {
  const extensions = encodeAlternativeNames(subject);
  const attributes =
    extensions.length > 0 ? [sequence(ID.extensionRequest, element(TAG.set, sequence(...extensions)))] : [];
  const body = sequence(
    element(TAG.integer, Buffer.of(0)),
    encodeName(subject),
    createPublicKey(key).export({ type: 'spki', format: 'der' }),
    element(TAG.explicit, ...attributes),
  );
  return signAsPem('CERTIFICATE REQUEST', body, key);
}

interface Fields {
  serial: Buffer;
  issuer: Buffer;
  subject: Buffer;
  publicKey: Buffer;
  validDays: number;
  extensions: Buffer[];
}

function certify(key: KeyObject, { serial, issuer, subject, publicKey, validDays, extensions }: Fields): string {
  const keyBits = readContent(readChildren(publicKey)[1] as Buffer).subarray(1);
  const keyId = extension(ID.subjectKey, element(TAG.octetString, createHash('sha1').update(keyBits).digest()));
  const body = sequence(
    element(TAG.explicit, element(TAG.integer, Buffer.of(2))),
    element(TAG.integer, serial),
    chooseAlgorithm(key),
    issuer,
    sequence(time(Date.now() - CLOCK_SKEW_MS), time(Date.now() + validDays * DAY_MS)),
    subject,
    publicKey,
    element(TAG.explicit + 3, sequence(...extensions, keyId)),
  );
  return signAsPem('CERTIFICATE', body, key);
}

function chooseAlgorithm(key: KeyObject): Buffer {
  return key.asymmetricKeyType === 'ec' ? SHA256_WITH_ECDSA : SHA256_WITH_RSA;
}

function signAsPem(label: string, body: Buffer, key: KeyObject): string {
  const signed = sequence(body, chooseAlgorithm(key), element(TAG.bitString, Buffer.of(0), sign('sha256', body, key)));
  return `-----BEGIN ${label}-----\n${signed.toString('base64').replace(/.{1,64}/g, '$&\n')}-----END ${label}-----\n`;
}

/** One extension, or none. */
function encodeAlternativeNames({ dnsNames = [], addresses = [] }: Pick<Subject, 'dnsNames' | 'addresses'>): Buffer[] {
  const names = [
    ...dnsNames.map((name) => element(TAG.implicit + 2, Buffer.from(name))),
    ...addresses.map((address) => element(TAG.implicit + 7, encodeIp(address))),
  ];
  return names.length > 0 ? [extension(ID.alternativeNames, sequence(...names))] : [];
}

function encodeName({ commonName, organization, unit }: Pick<Subject, 'commonName' | 'organization' | 'unit'>): Buffer {
  const part = (id: Buffer, text: string): Buffer =>
    element(TAG.set, sequence(id, element(TAG.utf8String, Buffer.from(text))));
  return sequence(
    ...(organization ? [part(ID.organization, organization)] : []),
    ...(unit ? [part(ID.unit, unit)] : []),
    part(ID.commonName, commonName),
  );
}

function extension(id: Buffer, value: Buffer, critical: Buffer = Buffer.of()): Buffer {
  return sequence(id, critical, element(TAG.octetString, value));
}

function findSubjectKeyId(fields: Buffer[]): Buffer | undefined {
  const wrapper = fields.find((field) => field[0] === TAG.explicit + 3);
  const extensions = wrapper ? readChildren(readContent(wrapper)).map(readChildren) : [];
  const value = extensions.find(([id]) => id?.equals(ID.subjectKey))?.at(-1);
  return value && readContent(readContent(value));
}

import { createPrivateKey, createPublicKey, type KeyObject, sign, X509Certificate } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { errorMessage, UserError } from '../errors/errors.js';
import { publishFile } from '../host/files.js';
import { parseCertificates } from '../net/pem.js';
import { Authority, createSelfSignedAuthority } from '../pki/authority.js';
import { generateRsaKey } from './key-pool.js';

export type Protocol = 'NOTLS' | 'TLS' | 'MTLS';

/** Paths are absolute. A file that is named must exist; the others are in `certsFolder`, and are made if missing. */
export interface IdentitySettings {
  domainId: string;
  certsFolder: string;
  /** Base64 of the domain's key in PEM, and where that was written. */
  keyData?: { text: string; origin: string };
  keyFile?: string;
  /** A lite domain's key is registered with its master, so a new one would be of no use. */
  mayMakeKey: boolean;
  caCertFile?: string;
  caKeyFile?: string;
  protocol: Protocol;
  tokenFile?: string;
}

export interface Identity {
  domainId: string;
  key: KeyObject;
  /** As it was configured; empty if the key came from a file. */
  keyData: string;
  authority: Authority;
  protocol: Protocol;
  /** KusciaAPI's; empty without TLS. */
  token: string;
}

interface FoundKey {
  key: KeyObject;
  origin: string;
}

/** Fails with a {@link UserError} that names the files at fault, and never quotes them. */
export async function loadIdentity(settings: IdentitySettings): Promise<Identity> {
  const { domainId, protocol } = settings;
  const domainKey = await findDomainKey(settings);
  const { key, origin } = domainKey;
  if (key.asymmetricKeyType !== 'rsa' || (key.asymmetricKeyDetails?.modulusLength ?? 0) < 1024) {
    throw new UserError(`${origin} is not an RSA key of at least 1024 bits; ${NEW_KEY}`);
  }
  return {
    domainId,
    key,
    keyData: settings.keyData?.text ?? '',
    authority: loadAuthority(settings, domainKey),
    protocol,
    token: protocol === 'NOTLS' ? '' : deriveToken(settings, key),
  };
}

const NEW_KEY = 'a new domain gets its domainKeyData from: openssl genrsa 2048 | base64 -w0';

async function findDomainKey({ keyData, keyFile, certsFolder, mayMakeKey }: IdentitySettings): Promise<FoundKey> {
  if (keyData) {
    const pem = keyData.text.includes('-----BEGIN') ? keyData.text : Buffer.from(keyData.text, 'base64');
    return parseKey(pem, keyData.origin);
  }
  const file = keyFile ?? join(certsFolder, 'domain.key');
  if (!keyFile && !existsSync(file)) {
    if (!mayMakeKey) throw new UserError(`the domain has no key: set domainKeyData, or put it in ${file}; ${NEW_KEY}`);
    write(file, (await generateRsaKey()).privatePem, 0o600);
  }
  return parseKey(read(file, "the domain's key"), file);
}

function loadAuthority(settings: IdentitySettings, domainKey: FoundKey): Authority {
  const usualKeyFile = join(settings.certsFolder, 'ca.key');
  const keyFile = settings.caKeyFile ?? (!settings.keyData && existsSync(usualKeyFile) ? usualKeyFile : undefined);
  const { key, origin } = keyFile ? parseKey(read(keyFile, "the CA's key"), keyFile) : domainKey;
  if (key.asymmetricKeyType !== 'rsa' && key.asymmetricKeyType !== 'ec') {
    throw new UserError(`${origin} cannot sign pods' certificates; the CA needs an RSA or ECDSA key`);
  }

  const file = settings.caCertFile ?? join(settings.certsFolder, 'ca.crt');
  if (!settings.caCertFile && !existsSync(file)) {
    const publicKey = createPublicKey(key).export({ type: 'spki', format: 'der' });
    write(file, createSelfSignedAuthority(settings.domainId, key, publicKey), 0o644);
    if (!keyFile && !existsSync(usualKeyFile)) write(usualKeyFile, key.export({ type: 'pkcs1', format: 'pem' }), 0o600);
  }
  const certificates = parseCertificateFile(read(file, "the CA's certificate"), file);
  const own = certificates.find((certificate) => certificate.checkPrivateKey(key));
  if (!own) {
    throw new UserError(
      `the CA's certificate ${file} does not match its key ${origin}; ` +
        'name the right pair, or remove the certificate if the key was changed on purpose',
    );
  }
  if (!own.ca) throw new UserError(`${file} is not a CA's certificate, so no peer would trust what it signs`);
  if (Date.parse(own.validTo) < Date.now()) throw new UserError(`${file} expired on ${own.validTo}; renew it`);
  // Pods get the certificates alone, since the same file may hold the key.
  return new Authority(own, key, certificates.join(''));
}

function deriveToken({ tokenFile, certsFolder, domainId }: IdentitySettings, key: KeyObject): string {
  const file = tokenFile ?? join(certsFolder, 'token');
  if (!existsSync(file)) write(file, sign('sha256', Buffer.from(domainId), key).toString('base64').slice(0, 32), 0o600);
  // KusciaAPI compares the whole file, a final newline included.
  return read(file, "KusciaAPI's token").toString();
}

function parseKey(pem: Buffer | string, origin: string): FoundKey {
  if (pem.includes('ENCRYPTED')) throw new UserError(`${origin} has a passphrase; remove it with: openssl pkey`);
  try {
    return { key: createPrivateKey(pem), origin };
  } catch {
    throw new UserError(`${origin} does not hold a whole private key in PEM; was it cut short when it was copied?`);
  }
}

function parseCertificateFile(content: Buffer, file: string): X509Certificate[] {
  try {
    return parseCertificates(content);
  } catch {
    throw new UserError(`${file} does not hold a certificate in PEM or DER`);
  }
}

function read(file: string, what: string): Buffer {
  try {
    return readFileSync(file);
  } catch (cause) {
    throw new UserError(`cannot read ${what}: ${errorMessage(cause)}`, { cause });
  }
}

function write(file: string, content: string | Buffer, mode: number): void {
  try {
    mkdirSync(dirname(file), { recursive: true });
    publishFile(file, content, { mode, durable: true });
  } catch (cause) {
    throw new UserError(`cannot write ${file}: ${errorMessage(cause)}`, { cause });
  }
}

// Which authorities a TLS peer's certificate may come from.

import { X509Certificate } from 'node:crypto';
import { createSecureContext, rootCertificates, type SecureContext } from 'node:tls';
import { readIfPresent } from '../host/files.js';
import { findPemCertificates } from './pem.js';

/** Where Debian, Red Hat and SUSE keep the authorities that the machine's owner trusts. */
const SYSTEM_BUNDLES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
];

/** OpenSSL's trust settings in DER: SEQUENCE { SEQUENCE { OID clientAuth } }. */
const TRUSTED_FOR_CLIENTS = Buffer.from('300c300a06082b06010505070302', 'hex');

/** Each is PEM. */
export interface TlsMaterial {
  ca?: string;
  /** A client certificate and its key. */
  cert?: string;
  key?: string;
}

/** Parsing the machine's authorities takes tens of milliseconds, and a node uses few combinations. */
const contexts = new Map<string, SecureContext>();
const MAX_CONTEXTS = 4;

/** Trusts `ca` alone. As in Go, an intermediate authority is trusted without its root. */
export function trustOnly({ ca, cert, key }: Omit<TlsMaterial, 'ca'> & { ca: string | string[] }): SecureContext {
  return createSecureContext({ ca, cert, key, allowPartialTrustChain: true });
}

/** Trusts the machine's authorities, and `ca` beside them. */
export function trustMachine({ ca, cert, key }: TlsMaterial = {}): SecureContext {
  const identity = JSON.stringify([ca, cert, key]);
  let context = contexts.get(identity);
  if (!context) {
    context = trustOnly({ ca: [...readMachineAuthorities(), ...(ca ? [ca] : [])], cert, key });
    if (contexts.size === MAX_CONTEXTS) contexts.clear();
    contexts.set(identity, context);
  }
  return context;
}

/**
 * The `ca` of a TLS server that trusts these authorities for its clients, an intermediate one without its root.
 * `tls.Server` ignores `allowPartialTrustChain`, so each is marked as trusted, as `openssl x509 -addtrust` does.
 */
export function clientAuthorities(pem: string): string[] {
  const certificates = findPemCertificates(pem);
  if (certificates.length === 0) throw new Error('it holds no certificate');
  return certificates.map((certificate) => {
    const marked = Buffer.concat([new X509Certificate(certificate).raw, TRUSTED_FOR_CLIENTS]).toString('base64');
    return `-----BEGIN TRUSTED CERTIFICATE-----\n${marked.replace(/.{1,64}/g, '$&\n')}-----END TRUSTED CERTIFICATE-----\n`;
  });
}

function readMachineAuthorities(): string[] {
  const { SSL_CERT_FILE, NODE_EXTRA_CA_CERTS } = process.env;
  const read = (path: string | undefined): string[] => [(path && readIfPresent(path)) || []].flat();
  const [system] = [SSL_CERT_FILE, ...SYSTEM_BUNDLES].flatMap(read);
  return [...(system ? [system] : rootCertificates), ...read(NODE_EXTRA_CA_CERTS)];
}

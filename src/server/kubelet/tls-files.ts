import { X509Certificate } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { createSecureContext, getCiphers, type SecureContextOptions } from 'node:tls';
import { errorMessage, UserError } from '../../errors/errors.js';
import { isResourceExhausted } from '../../errors/exhaustion.js';
import { readFileVersion } from '../../host/files.js';
import { clientAuthorities } from '../../net/trust.js';

export interface TlsPaths {
  clientCaFile: string;
  certFile: string;
  keyFile: string;
  /** A certificate with its key, which is served in their place once it exists. */
  issuedFile?: string;
}

export interface TlsPolicy {
  minTlsVersion?: '1.2' | '1.3';
  /** By IANA's names. As in Go, they limit TLS 1.2 alone. */
  cipherSuites?: string[];
}

const TLS_13_SUITES = ['TLS_AES_256_GCM_SHA384', 'TLS_CHACHA20_POLY1305_SHA256', 'TLS_AES_128_GCM_SHA256'];

/** The server's certificate, key and client CA, which may be replaced while it runs. */
export class TlsFiles {
  readonly #paths: TlsPaths;
  readonly #policy: SecureContextOptions;
  #version = '';

  constructor(paths: TlsPaths, policy: TlsPolicy = {}) {
    this.#policy = toContextOptions(policy);
    this.#paths = paths;
  }

  /** Undefined if the files are as they were when last read. Fails with a {@link UserError} that names the file. */
  readIfChanged(): SecureContextOptions | undefined {
    const { clientCaFile, certFile, keyFile } = this.#choosePaths();
    const version = [clientCaFile, certFile, keyFile].map(readFileVersion).join();
    if (version === this.#version) return undefined;
    this.#version = version;
    try {
      return this.#read();
    } catch (error) {
      if (isResourceExhausted(error)) this.#version = '';
      throw error;
    }
  }

  #choosePaths(): TlsPaths {
    const { clientCaFile, issuedFile } = this.#paths;
    return issuedFile && existsSync(issuedFile)
      ? { clientCaFile, certFile: issuedFile, keyFile: issuedFile }
      : this.#paths;
  }

  #read(): SecureContextOptions {
    const { clientCaFile, certFile, keyFile } = this.#choosePaths();
    const options = {
      ...this.#policy,
      ca: clientAuthorities(readPem(clientCaFile, 'client CA', clientAuthorities)),
      cert: readPem(certFile, 'certificate', (pem) => new X509Certificate(pem)),
      key: readPem(keyFile, 'key', (key) => createSecureContext({ key })),
    };
    try {
      createSecureContext(options);
    } catch (cause) {
      throw new UserError(`the kubelet API's key ${keyFile} does not fit ${certFile}: ${errorMessage(cause)}`, {
        cause,
      });
    }
    return options;
  }
}

function toContextOptions({ minTlsVersion = '1.2', cipherSuites = [] }: TlsPolicy): SecureContextOptions {
  if (cipherSuites.length === 0) return { minVersion: `TLSv${minTlsVersion}` };
  const older = cipherSuites
    .filter((name) => name.includes('_WITH_'))
    .map(toOpenSslName)
    .filter((name) => getCiphers().includes(name.toLowerCase()));
  return {
    minVersion: older.length > 0 ? `TLSv${minTlsVersion}` : 'TLSv1.3',
    ciphers: [...TLS_13_SUITES, ...older].join(':'),
  };
}

/** `TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA` is `ECDHE-RSA-AES128-SHA`. */
function toOpenSslName(name: string): string {
  return name.replace(/^TLS_(?:RSA_)?|WITH_|CBC_|(?<=POLY1305)_SHA256|(?<=AES)_/g, '').replaceAll('_', '-');
}

function readPem(path: string, what: string, check: (pem: string) => unknown): string {
  try {
    const pem = readFileSync(path, 'utf8').replace(/^\uFEFF/gm, '');
    check(pem);
    return pem;
  } catch (cause) {
    throw new UserError(`the kubelet API's ${what} ${path} is not a usable PEM file: ${errorMessage(cause)}`, {
      cause,
    });
  }
}

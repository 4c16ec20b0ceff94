import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createSecureContext, type SecureContextOptions } from 'node:tls';
import { errorMessage, UserError } from '../../errors/errors.js';
import { isResourceExhausted } from '../../errors/exhaustion.js';
import { readFileVersion } from '../../host/files.js';
import { clientAuthorities } from '../../net/trust.js';

export interface TlsPaths {
  clientCaFile: string;
  certFile: string;
  keyFile: string;
}

/** The server's certificate, key and client CA, which may be replaced while it runs. */
export class TlsFiles {
  readonly #paths: TlsPaths;
  #version = '';

  constructor(paths: TlsPaths) {
    this.#paths = paths;
  }

  /** Undefined if the files are as they were when last read. Fails with a {@link UserError} that names the file. */
  readIfChanged(): SecureContextOptions | undefined {
    const { clientCaFile, certFile, keyFile } = this.#paths;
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

  #read(): SecureContextOptions {
    const { clientCaFile, certFile, keyFile } = this.#paths;
    const options = {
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

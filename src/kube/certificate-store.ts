// A node's certificates, in kubelet's layout: dated files with a certificate and its key, and a link to the newest.
import { createPrivateKey, X509Certificate } from 'node:crypto';
import { mkdirSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { publishFile, readIfPresent } from '../host/files.js';
import { timestamp } from '../time/timestamp.js';

export type CertificateUse = 'client' | 'server';

export function getCurrentFile(folder: string, use: CertificateUse): string {
  return join(folder, `kubelet-${use}-current.pem`);
}

/** Undefined if there is none, or if it is damaged. */
export function readCurrent(
  folder: string,
  use: CertificateUse,
): { pem: string; certificate: X509Certificate } | undefined {
  const pem = readIfPresent(getCurrentFile(folder, use));
  if (!pem) return undefined;
  try {
    const certificate = new X509Certificate(pem);
    return certificate.checkPrivateKey(createPrivateKey(pem)) ? { pem, certificate } : undefined;
  } catch {
    return undefined;
  }
}

/** `pem` holds the certificate, then its key. */
export function saveCurrent(folder: string, use: CertificateUse, pem: string): void {
  const dated = join(folder, `kubelet-${use}-${timestamp().slice(0, -1).replace(/\D/g, '-')}.pem`);
  const draft = join(folder, `kubelet-${use}-updated.pem`);
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  publishFile(dated, pem, { durable: true });
  rmSync(draft, { force: true });
  symlinkSync(dated, draft);
  renameSync(draft, getCurrentFile(folder, use));
}

export function hasExpired({ validTo }: X509Certificate): boolean {
  return Date.parse(validTo) <= Date.now();
}

export function getCommonName({ subject }: X509Certificate): string | undefined {
  return /^CN=(.*)$/m.exec(subject)?.[1];
}

import { X509Certificate } from 'node:crypto';

/** The certificates in a text, each in PEM, without the keys or comments that people put beside them. */
export function findPemCertificates(text: string): string[] {
  return text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
}

/** Reads a bundle in PEM, or one certificate in DER. */
export function parseCertificates(content: Buffer): X509Certificate[] {
  const blocks = findPemCertificates(content.toString());
  return (blocks.length > 0 ? blocks : [content]).map((block) => new X509Certificate(block));
}

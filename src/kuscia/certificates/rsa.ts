import { createPrivateKey, createPublicKey, generatePrime } from 'node:crypto';
import { promisify } from 'node:util';

export interface KeyPair {
  /** PKCS#1, in PEM. */
  privatePem: string;
  /** SubjectPublicKeyInfo, in DER. */
  publicKey: Buffer;
}

const EXPONENT = 65537n;

/**
 * Makes an RSA-2048 key off the event loop, from two of OpenSSL's random primes (FIPS 186-5, A.1.3). `generateKeyPair`
 * builds its primes from auxiliary ones, which this size does not call for, and takes over three times as long.
 */
export async function generateRsaKey(): Promise<KeyPair> {
  for (;;) {
    const [p, q] = [await randomPrime(), await randomPrime()];
    const gap = p > q ? p - q : q - p;
    const d = inverse(EXPONENT, ((p - 1n) * (q - 1n)) / gcd(p - 1n, q - 1n));
    if (d === undefined || d >> 1024n === 0n || gap >> 924n === 0n || (p * q) >> 2047n === 0n) continue;
    const parts = { n: p * q, e: EXPONENT, d, p, q, dp: d % (p - 1n), dq: d % (q - 1n), qi: inverse(q, p) as bigint };
    const jwk = Object.fromEntries(Object.entries(parts).map(([name, value]) => [name, base64url(value)]));
    const key = createPrivateKey({ format: 'jwk', key: { kty: 'RSA', ...jwk } });
    return {
      privatePem: key.export({ type: 'pkcs1', format: 'pem' }).toString(),
      publicKey: createPublicKey(key).export({ type: 'spki', format: 'der' }),
    };
  }
}

function randomPrime(): Promise<bigint> {
  return promisify<number, { bigint: true }, bigint>(generatePrime)(1024, { bigint: true });
}

function gcd(a: bigint, b: bigint): bigint {
  while (b > 0n) [a, b] = [b, a % b];
  return a;
}

/** By the extended Euclidean algorithm; undefined if the two share a factor. */
function inverse(value: bigint, modulus: bigint): bigint | undefined {
  let [remainder, next, factor, nextFactor] = [value, modulus, 1n, 0n];
  while (next > 0n) {
    const quotient = remainder / next;
    [remainder, next] = [next, remainder - quotient * next];
    [factor, nextFactor] = [nextFactor, factor - quotient * nextFactor];
  }
  return remainder === 1n ? (factor + modulus) % modulus : undefined;
}

function base64url(value: bigint): string {
  const digits = value.toString(16);
  return Buffer.from(digits.length % 2 ? `0${digits}` : digits, 'hex').toString('base64url');
}

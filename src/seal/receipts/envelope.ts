// DSSE, the envelope that carries a payload and its signature: https://github.com/secure-systems-lab/dsse
import { type KeyObject, sign, verify } from 'node:crypto';
import * as v from 'valibot';
import { sha256 } from '../../host/sha256.js';
import { parse, Statement } from './statement.js';

export const IN_TOTO = 'application/vnd.in-toto+json';

const Envelope = v.object({
  payloadType: v.string(),
  payload: v.string(),
  // `cert`, in PEM, is an extension. Verifiers that do not know it ignore it.
  signatures: v.strictTuple([v.object({ keyid: v.string(), sig: v.string(), cert: v.string() })]),
});
export type Envelope = v.InferOutput<typeof Envelope>;

export interface Signer {
  privateKey: KeyObject;
  keyId: string;
  /** In PEM. */
  certificate: string;
}

/** A receipt that has the right form. Its signature may still be wrong. */
export interface Receipt {
  envelope: Envelope;
  statement: Statement;
  number: number;
  /** The SHA-256 of the payload, by which the next receipt names this one. */
  digest: string;
}

export function signEnvelope(payloadType: string, payload: Buffer, signer: Signer): Envelope {
  const sig = sign('sha256', encodeForSigning(payloadType, payload), signer.privateKey).toString('base64');
  return {
    payloadType,
    payload: payload.toString('base64'),
    signatures: [{ keyid: signer.keyId, sig, cert: signer.certificate }],
  };
}

export function isSignedBy({ payloadType, payload, signatures: [{ sig }] }: Envelope, key: KeyObject): boolean {
  const [body, signature] = [Buffer.from(payload, 'base64'), Buffer.from(sig, 'base64')];
  // Decoding forgives stray characters and bits, which would let a changed byte pass.
  if (body.toString('base64') !== payload || signature.toString('base64') !== sig) return false;
  return key.asymmetricKeyType === 'ec' && verify('sha256', encodeForSigning(payloadType, body), key, signature);
}

/** Throws an error that says in a few words why `text` is no envelope of this type. */
export function parseEnvelope(text: string, payloadType: string): { envelope: Envelope; payload: Buffer } {
  const envelope = parse(Envelope, parseJson(text, 'it'));
  if (envelope.payloadType !== payloadType) throw new Error(`its payloadType is not ${payloadType}`);
  return { envelope, payload: Buffer.from(envelope.payload, 'base64') };
}

export function parseReceipt(text: string): Receipt {
  const { envelope, payload } = parseEnvelope(text, IN_TOTO);
  const statement = parse(Statement, parseJson(payload.toString(), 'its payload'));
  return { envelope, statement, number: statement.predicate.chain.number, digest: sha256(payload) };
}

export function computeKeyId(publicKey: KeyObject): string {
  return sha256(publicKey.export({ type: 'spki', format: 'der' }));
}

/** DSSE's pre-authentication encoding. */
function encodeForSigning(payloadType: string, payload: Buffer): Buffer {
  const header = `DSSEv1 ${Buffer.byteLength(payloadType)} ${payloadType} ${payload.length} `;
  return Buffer.concat([Buffer.from(header), payload]);
}

function parseJson(text: string, what: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new Error(`${what} is not valid JSON`);
  }
}

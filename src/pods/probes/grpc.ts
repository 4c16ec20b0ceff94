// The one call of gRPC's health protocol, by hand: its messages have one field each, and a gRPC library costs 7 MB.

import { connect, type IncomingHttpHeaders } from 'node:http2';
import type { Socket } from 'node:net';
import { errorMessage } from '../../errors/errors.js';
import { hostAndPort } from '../../net/address.js';
import { RequestFailed } from './http.js';
import { dial, isInconclusive, MAX_OUTPUT_BYTES, type Target, USER_AGENT_VERSION } from './target.js';

const STATUSES = ['UNKNOWN', 'SERVING', 'NOT_SERVING', 'SERVICE_UNKNOWN'];
const UNIMPLEMENTED = '12';
/** A compression flag and a 32-bit length. */
const FRAME_HEADER_BYTES = 5;
const FIELD_ONE = { text: 0x0a, number: 0x08 };

interface Reply {
  /** Headers and trailers together. */
  metadata: IncomingHttpHeaders;
  body: Buffer;
}

/** Resolves with why the service is not healthy, or undefined if it is. Fails with `RequestFailed` if no answer comes. */
export async function checkGrpcHealth(
  target: Target,
  port: number,
  service: string,
  signal: AbortSignal,
): Promise<string | undefined> {
  const address = hostAndPort(target.host, port);
  let reply: Reply;
  try {
    reply = await callCheck(await dial(target, target.host, port, signal), address, encodeRequest(service), signal);
  } catch (error) {
    if (isInconclusive(error)) throw error;
    if (signal.aborted) return `timeout: health rpc to "${address}" did not complete in time`;
    throw new RequestFailed(`failed to connect service "${address}": ${errorMessage(error)}`, { cause: error });
  }
  const { 'grpc-status': code, 'grpc-message': message = '' } = reply.metadata;
  if (code === UNIMPLEMENTED) {
    return `error: this server does not implement the grpc health protocol (grpc.health.v1.Health): ${String(message)}`;
  }
  if (code !== '0') return `error: health rpc probe failed: code ${String(code ?? 'missing')}: ${String(message)}`;
  const status = reply.body[FRAME_HEADER_BYTES] === FIELD_ONE.number ? (reply.body[FRAME_HEADER_BYTES + 1] ?? 0) : 0;
  return STATUSES[status] === 'SERVING'
    ? undefined
    : `service unhealthy (responded with "${STATUSES[status] ?? status}")`;
}

function encodeRequest(service: string): Buffer {
  const name = Buffer.from(service);
  const message = service ? Buffer.from([FIELD_ONE.text, ...varint(name.length), ...name]) : name;
  const header = Buffer.alloc(FRAME_HEADER_BYTES);
  header.writeUInt32BE(message.length, 1);
  return Buffer.concat([header, message]);
}

function varint(value: number): number[] {
  return value < 0x80 ? [value] : [(value & 0x7f) | 0x80, ...varint(value >>> 7)];
}

async function callCheck(socket: Socket, address: string, request: Buffer, signal: AbortSignal): Promise<Reply> {
  const session = connect(`http://${address}`, { createConnection: () => socket });
  try {
    signal.throwIfAborted();
    return await new Promise((resolve, reject) => {
      const reply: Reply = { metadata: {}, body: Buffer.alloc(0) };
      const note = (headers: IncomingHttpHeaders): unknown => Object.assign(reply.metadata, headers);
      const headers = {
        ':method': 'POST',
        ':path': '/grpc.health.v1.Health/Check',
        'content-type': 'application/grpc',
        'user-agent': `kube-probe/${USER_AGENT_VERSION}`,
        te: 'trailers',
      };
      signal.addEventListener('abort', () => reject(signal.reason));
      session.on('error', reject);
      session
        .request(headers)
        .on('response', note)
        .on('trailers', note)
        .on('data', (chunk: Buffer) => {
          reply.body = Buffer.concat([reply.body, chunk]).subarray(0, MAX_OUTPUT_BYTES);
        })
        .on('error', reject)
        .on('close', () => resolve(reply))
        .end(request);
    });
  } finally {
    session.destroy();
    socket.destroy();
  }
}

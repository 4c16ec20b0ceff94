// The agent's side of the keepers' socket protocol. native/keeper/wire.h and spec.h define it.

import { connect, type Socket } from 'node:net';
import { constants } from 'node:os';
import type { CauseCode } from '../../../errors/causes.js';
import { SHORTAGE_CODES } from '../../../errors/exhaustion.js';
import { shortSocketPath } from '../../../host/socket-path.js';
import { RuntimeError } from '../../contract.js';

export const Frame = {
  sandbox: 1,
  container: 2,
  watch: 3,
  start: 4,
  signal: 5,
  reopenLog: 6,
  exec: 7,
  attach: 8,
  dial: 10,
  stop: 11,
  done: 32,
  failed: 33,
  journal: 34,
  stdin: 64,
  stdout: 65,
  stderr: 66,
  resize: 67,
  exited: 68,
} as const;

/** A directive's name and fields. The headers in native/keeper/ list them. */
export type Directive = readonly [name: string, ...fields: (string | number)[]];

export const HEADER_BYTES = 5;
const MAX_PAYLOAD_BYTES = 8 * 1024 * 1024;

const PASSING_CODES = [...SHORTAGE_CODES, 'ECONNREFUSED', 'ECONNRESET'] as const;

export function encodeFrame(type: number, payload: string | Buffer = ''): Buffer {
  const length = Buffer.byteLength(payload);
  if (length > MAX_PAYLOAD_BYTES) throw new RuntimeError('Invalid', 'the command, variables and mounts exceed 8 MiB');
  const frame = Buffer.allocUnsafe(HEADER_BYTES + length);
  frame.writeUInt32LE(length, frame.writeUInt8(type));
  if (typeof payload === 'string') frame.write(payload, HEADER_BYTES);
  else payload.copy(frame, HEADER_BYTES);
  return frame;
}

export function encodeSpec(directives: Directive[]): string {
  let spec = '';
  for (const directive of directives) {
    spec += String.fromCharCode(directive.length);
    for (const field of directive) {
      // The text may be a secret, so the message says only where it stands.
      if (typeof field === 'string' && field.includes('\0')) {
        throw new RuntimeError('Invalid', `one of the container's "${directive[0]}" values holds a NUL character`);
      }
      spec += `${field}\0`;
    }
  }
  return spec;
}

/** Makes a `data` listener that calls `onFrame` with each whole frame. */
export function frameReader(onFrame: (type: number, payload: Buffer) => void): (chunk: Buffer) => void {
  let unread: Buffer | undefined;
  return (chunk) => {
    let bytes = unread ? Buffer.concat([unread, chunk]) : chunk;
    while (bytes.length >= HEADER_BYTES) {
      const end = HEADER_BYTES + bytes.readUInt32LE(1);
      if (bytes.length < end) break;
      onFrame(bytes.readUInt8(0), bytes.subarray(HEADER_BYTES, end));
      bytes = bytes.subarray(end);
    }
    unread = bytes.length > 0 ? bytes : undefined;
  };
}

/** The caller listens for `error`. */
export function connectTo(socketPath: string): Socket {
  const address = shortSocketPath(socketPath);
  // A connection to a Unix socket is made, or refused, before this returns.
  const socket = connect(address.path);
  address.release();
  return socket;
}

export interface Failure {
  message: string;
  /** Whether the same request may succeed later. */
  mayPass: boolean;
  /** The system's error, where it is one that may pass. */
  cause?: unknown;
  causeCode?: CauseCode;
}

/** Reads "<errno>[:<cause code>] <message>". */
export function parseFailure(report: string): Failure {
  const space = report.indexOf(' ');
  const message = report.slice(space + 1);
  const [errno, causeCode] = report.slice(0, space).split(':') as [string, CauseCode?];
  const code = PASSING_CODES.find((name) => constants.errno[name] === Number(errno));
  return code
    ? { message, mayPass: true, cause: Object.assign(new Error(message), { code }) }
    : { message, mayPass: false, ...(causeCode && { causeCode }) };
}

export function toRuntimeError({ message, mayPass, cause }: Failure): RuntimeError {
  return new RuntimeError(mayPass ? 'Unavailable' : 'Failed', message, { cause });
}

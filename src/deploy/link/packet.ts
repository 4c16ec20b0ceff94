// The wire format of Choerodon's agent protocol.

import { UserError } from '../../errors/errors.js';
import { isMapping } from '../../kube/plain-data.js';
import { stringifyExact } from '../exact-json.js';

export interface Command {
  type: string;
  /** `name:value` pairs joined by dots, such as `env:shop.release:web`. A reply repeats its command's. */
  key: string;
  payload: string;
}

export interface Packet {
  type: string;
  key: string;
  /** Text goes as it is, and anything else as JSON text. */
  payload?: unknown;
}

/** The platform wraps each command in an envelope, whose `message` is the command as JSON text. */
export function decodeCommand(frame: string): Command {
  const { message } = parseObject(frame, 'the frame');
  const { type, key, payload } = parseObject(message, "the envelope's message");
  if (typeof type !== 'string' || typeof (key ?? '') !== 'string' || typeof (payload ?? '') !== 'string') {
    throw new UserError("a command's type, key and payload must be text");
  }
  return { type, key: key ?? '', payload: payload ?? '' } as Command;
}

export function encodePacket({ key, type, payload = '' }: Packet): string {
  const text = typeof payload === 'string' ? payload : stringifyExact(payload);
  return JSON.stringify({ key: key || undefined, type, payload: text || undefined });
}

/** The value of a key's first pair whose name holds `env`. */
export function parseKeyNamespace(key: string): string {
  return /(?:^|\.)[^.:]*env[^.:]*:([^.]*)/.exec(key)?.[1] ?? '';
}

/** The parser's own errors would quote the text, which may hold secrets. */
function parseObject(text: unknown, what: string): Record<string, unknown> {
  let value: unknown;
  try {
    value = typeof text === 'string' && JSON.parse(text);
  } catch {
    // Refused below.
  }
  if (isMapping(value)) return value;
  throw new UserError(`${what} is not a JSON object`);
}

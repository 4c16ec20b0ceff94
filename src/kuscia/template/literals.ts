// Go's constants, from their spelling.
import { Fault, toBytes, toText } from './values.js';

const ESCAPE = /\\(?:x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|[0-3][0-7]{2}|[^])/g;
const NAMED: Record<string, string> = { a: '\x07', b: '\b', f: '\f', n: '\n', r: '\r', t: '\t', v: '\v', '\\': '\\' };

export function parseString(literal: string): string {
  const body = literal.slice(1, -1);
  if (literal.startsWith('`')) return body.replaceAll('\r', '');
  return body.replace(ESCAPE, (sequence) => decodeEscape(sequence, literal.charAt(0)));
}

export function parseCharacter(literal: string): bigint {
  const bytes = parseString(literal);
  const [character, ...more] = bytes.length === 1 ? bytes : toText(bytes);
  if (character === undefined || more.length > 0) throw new Fault(`${toText(literal)} is not one character`);
  return BigInt(character.codePointAt(0) ?? 0);
}

export function parseNumber(literal: string): bigint | number {
  const negative = literal.startsWith('-');
  const digits = literal.replace(/^[+-]/, '').replace(/(?<=[\da-fxo])_(?=[\da-f])/gi, '');
  if (/^(?:0x[\da-f]{1,99}|0b[01]{1,99}|0o?[0-7]{1,99}|0|[1-9]\d{0,99})$/i.test(digits)) {
    const value = BigInt(digits.replace(/^0(?=\d)/, '0o')) * (negative ? -1n : 1n);
    if (value !== BigInt.asIntN(64, value)) throw new Fault(`${literal} overflows int`);
    return value;
  }
  const value = /[.e]/i.test(digits) && !/^0x/i.test(digits) ? Number(digits) : Number.NaN;
  if (!Number.isFinite(value)) throw new Fault(`${literal} is not an integer or a decimal number`);
  return negative ? -value : value;
}

function decodeEscape(sequence: string, quote: string): string {
  const letter = sequence.charAt(1);
  if (sequence.length > 2) {
    const code = /\d/.test(letter) ? Number.parseInt(sequence.slice(1), 8) : Number.parseInt(sequence.slice(2), 16);
    if (letter.toLowerCase() !== 'u') return String.fromCharCode(code);
    if (code < 0xd800 || (code > 0xdfff && code <= 0x10ffff)) return toBytes(String.fromCodePoint(code));
  }
  const named = letter === quote ? quote : NAMED[letter];
  if (named === undefined) throw new Fault(`${toText(sequence)} is not an escape`);
  return named;
}

// As much of ASN.1's DER as a certificate needs. An X.509 library would add a quarter to the node's memory.

export const TAG = {
  boolean: 0x01,
  integer: 0x02,
  bitString: 0x03,
  octetString: 0x04,
  null: 0x05,
  objectId: 0x06,
  utf8String: 0x0c,
  utcTime: 0x17,
  generalizedTime: 0x18,
  sequence: 0x30,
  set: 0x31,
  /** Add the field's number. */
  implicit: 0x80,
  explicit: 0xa0,
};

export function element(tag: number, ...content: Uint8Array[]): Buffer {
  const length = content.reduce((sum, part) => sum + part.length, 0);
  const digits = toDigits(length, 256);
  const head = length < 0x80 ? [tag, length] : [tag, 0x80 + digits.length, ...digits];
  return Buffer.concat([Buffer.from(head), ...content]);
}

export function sequence(...content: Uint8Array[]): Buffer {
  return element(TAG.sequence, ...content);
}

export function objectId(dotted: string): Buffer {
  const [first = 0, second = 0, ...rest] = dotted.split('.').map(Number);
  const arcs = [first * 40 + second, ...rest].map((arc) => toDigits(arc, 128));
  const bytes = arcs.flatMap((digits) => digits.map((digit, at) => (at < digits.length - 1 ? digit + 0x80 : digit)));
  return element(TAG.objectId, Buffer.from(bytes));
}

/** RFC 5280 wants two-digit years until 2049, and four from then on. */
export function time(epochMs: number): Buffer {
  const text = new Date(epochMs).toISOString().replace(/[-:T]|\.\d+/g, '');
  return text < '2050'
    ? element(TAG.utcTime, Buffer.from(text.slice(2)))
    : element(TAG.generalizedTime, Buffer.from(text));
}

/** The content of the element at the start of `bytes`, which must be well formed. */
export function readContent(bytes: Buffer): Buffer {
  const { start, end } = readBounds(bytes);
  return bytes.subarray(start, end);
}

/** The whole elements inside a constructed one. */
export function readChildren(bytes: Buffer): Buffer[] {
  const children: Buffer[] = [];
  for (let rest = readContent(bytes); rest.length > 0; ) {
    const { end } = readBounds(rest);
    children.push(rest.subarray(0, end));
    rest = rest.subarray(end);
  }
  return children;
}

function readBounds(bytes: Buffer): { start: number; end: number } {
  const first = bytes.readUInt8(1);
  const start = first < 0x80 ? 2 : 2 + first - 0x80;
  return { start, end: start + (first < 0x80 ? first : bytes.readUIntBE(2, start - 2)) };
}

function toDigits(value: number, base: number): number[] {
  return value < base ? [value] : [...toDigits(Math.floor(value / base), base), value % base];
}

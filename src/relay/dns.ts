// DNS messages (RFC 1035), as far as a pod's name server needs them.

export const RECORD_TYPE = { A: 1, CNAME: 5, PTR: 12, SRV: 33 } as const;
export const REPLY_CODE = { ok: 0, malformed: 1, serverFailure: 2, noSuchName: 3, notImplemented: 4 } as const;
export const DNS_PORT = 53;
export const MAX_DATAGRAM_BYTES = 512;

/** Names have no final dot. */
export type DnsRecord = { name: string } & (
  | { type: 'A'; address: string }
  | { type: 'CNAME' | 'PTR'; target: string }
  | { type: 'SRV'; target: string; port: number }
);

export interface Question {
  /** In lower case, with any byte that no host name has as `\DDD`. */
  name: string;
  /** 0, which no record has, unless it asks about the Internet's class. */
  type: number;
  /** The offset just past it. */
  end: number;
}

export interface Answer {
  question: Question;
  records?: DnsRecord[];
  /** Records past this size are left out, and the reply says so. */
  maxBytes?: number;
}

const HEADER_BYTES = 12;
const MAX_LABEL_BYTES = 63;
const MAX_NAME_BYTES = 255;
const TTL_SECONDS = 5;
const CLASS_IN = 1;
const FLAG = {
  response: 0x8000,
  opcode: 0x7800,
  authoritative: 0x400,
  truncated: 0x200,
  recursionDesired: 0x100,
  canRecurse: 0x80,
};
const POINTER_TO_QUESTION = 0xc000 | HEADER_BYTES;

/** Reads any bytes. For what is not a plain query it gives the reply instead, if that deserves one. */
export function readQuery(query: Buffer): { question?: Question; reply?: Buffer } {
  if (query.length < HEADER_BYTES || query.readUInt16BE(2) & FLAG.response) return {};
  if (query.readUInt16BE(2) & FLAG.opcode) return { reply: buildReply(query, REPLY_CODE.notImplemented) };
  const question = parseQuestion(query);
  return question ? { question } : { reply: buildReply(query, REPLY_CODE.malformed) };
}

/** A query has one question. Nothing precedes its name, so a compression pointer in it is malformed. */
function parseQuestion(query: Buffer): Question | undefined {
  if (query.readUInt16BE(4) !== 1) return undefined;
  const labels: string[] = [];
  let at = HEADER_BYTES;
  for (let length = query[at]; length !== 0; length = query[at]) {
    if (length === undefined || length > MAX_LABEL_BYTES) return undefined;
    labels.push(query.toString('latin1', at + 1, at + 1 + length).replace(/[^\w-]/g, escapeByte));
    at += 1 + length;
    if (at - HEADER_BYTES >= MAX_NAME_BYTES) return undefined;
  }
  const end = at + 5;
  if (end > query.length) return undefined;
  const name = labels.join('.').toLowerCase();
  return { name, type: query.readUInt16BE(at + 3) === CLASS_IN ? query.readUInt16BE(at + 1) : 0, end };
}

function escapeByte(byte: string): string {
  return `\\${String(byte.charCodeAt(0)).padStart(3, '0')}`;
}

export function buildReply(query: Buffer, code: number, answer?: Answer): Buffer {
  const { question, records = [], maxBytes = MAX_DATAGRAM_BYTES } = answer ?? {};
  let size = question?.end ?? HEADER_BYTES;
  const encoded = records.map((record) => encodeRecord(record, question?.name));
  const fitting = encoded.filter(({ length }) => (size += length) <= maxBytes);

  const echoed = query.readUInt16BE(2) & (FLAG.opcode | FLAG.recursionDesired);
  const truncated = fitting.length < records.length ? FLAG.truncated : 0;
  const flags = FLAG.response | FLAG.authoritative | FLAG.canRecurse | echoed | truncated | code;
  const header = packWords(query.readUInt16BE(0), flags, question ? 1 : 0, fitting.length, 0, 0);
  return Buffer.concat([header, query.subarray(HEADER_BYTES, question?.end ?? HEADER_BYTES), ...fitting]);
}

function encodeRecord(record: DnsRecord, asked: string | undefined): Buffer {
  const owner = record.name === asked ? packWords(POINTER_TO_QUESTION) : encodeName(record.name);
  const data = encodeData(record);
  return Buffer.concat([owner, packWords(RECORD_TYPE[record.type], CLASS_IN, 0, TTL_SECONDS, data.length), data]);
}

function encodeData(record: DnsRecord): Buffer {
  if (record.type === 'A') return Buffer.from(record.address.split('.').map(Number));
  if (record.type !== 'SRV') return encodeName(record.target);
  const [priority, weight] = [0, 100];
  return Buffer.concat([packWords(priority, weight, record.port), encodeName(record.target)]);
}

function encodeName(name: string): Buffer {
  return Buffer.from([...name.split('.'), ''].flatMap((label) => [label.length, ...Buffer.from(label, 'latin1')]));
}

function packWords(...words: number[]): Buffer {
  return Buffer.from(words.flatMap((word) => [word >> 8, word & 255]));
}

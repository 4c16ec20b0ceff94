// The pod's name server (RFC 1035). It answers from the rules alone, and never passes a query on.
import { isIPv4 } from 'node:net';
import type { NetworkRules } from '../rules.js';

const HEADER_BYTES = 12;
const MAX_LABEL_BYTES = 63;
const MAX_NAME_BYTES = 255;
const TTL_SECONDS = 30;
const CLASS_IN = 1;
const TYPE = { a: 1, ptr: 12 };
const FLAG = { response: 0x8000, opcode: 0x7800, authoritative: 0x400, recursionDesired: 0x100, canRecurse: 0x80 };
const CODE = { ok: 0, malformed: 1, noSuchName: 3, notImplemented: 4 };
const POINTER_TO_QUESTION = 0xc000 | HEADER_BYTES;

interface Question {
  /** In lower case, with any byte that no host name has as `\DDD`. */
  name: string;
  type: number;
  class: number;
  /** The offset just past it. */
  end: number;
}

export class NameServer {
  readonly #addresses: Map<string, string>;
  readonly #suffixes: string[];
  readonly #onRefused: (name: string) => void;

  constructor(dns: Pick<NetworkRules['dns'], 'names' | 'searches'>, onRefused: (name: string) => void) {
    this.#addresses = new Map(dns.names);
    this.#suffixes = dns.searches.map((search) => `.${search}`).sort((a, b) => b.length - a.length);
    this.#onRefused = onRefused;
  }

  /** The reply to any datagram, or undefined if it deserves none. */
  answer(query: Buffer): Buffer | undefined {
    if (query.length < HEADER_BYTES || query.readUInt16BE(2) & FLAG.response) return undefined;
    if (query.readUInt16BE(2) & FLAG.opcode) return buildReply(query, CODE.notImplemented);
    const question = parseQuestion(query);
    if (!question) return buildReply(query, CODE.malformed);
    const address = this.#find(question.name);
    if (address === undefined) {
      // No grant would answer a reverse lookup, and programs make them unasked.
      if (question.type !== TYPE.ptr) this.#noteRefusal(question.name);
      return buildReply(query, CODE.noSuchName, question);
    }
    const hasRecord = question.type === TYPE.a && question.class === CLASS_IN && isIPv4(address);
    return buildReply(query, CODE.ok, question, hasRecord ? address : undefined);
  }

  /** The name without each search domain that it ends in, shortest first, and then the name itself. */
  #listStems(name: string): string[] {
    const suffixes = this.#suffixes.filter((suffix) => name.endsWith(suffix));
    return [...suffixes.map((suffix) => name.slice(0, -suffix.length)), name];
  }

  #find(name: string): string | undefined {
    return this.#listStems(name)
      .map((stem) => this.#addresses.get(stem))
      .findLast(Boolean);
  }

  /** A resolver tries a name with each search domain. That is one refusal, or none if another of its tries succeeds. */
  #noteRefusal(name: string): void {
    const stems = this.#listStems(name);
    if (stems.some((stem) => ['', ...this.#suffixes].some((suffix) => this.#find(stem + suffix)))) return;
    const [stem = name] = stems;
    // `a.b.svc` with `cluster.local` looks like `a.b` with `svc.cluster.local`, and is listed by its other tries.
    if (stems[1] !== `${stem}.svc`) this.#onRefused(stem);
  }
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
  return { name, type: query.readUInt16BE(at + 1), class: query.readUInt16BE(at + 3), end };
}

function escapeByte(byte: string): string {
  return `\\${String(byte.charCodeAt(0)).padStart(3, '0')}`;
}

function buildReply(query: Buffer, code: number, question?: Question, address?: string): Buffer {
  const echoed = query.readUInt16BE(2) & (FLAG.opcode | FLAG.recursionDesired);
  const flags = FLAG.response | FLAG.authoritative | FLAG.canRecurse | echoed | code;
  const parts = [packWords(query.readUInt16BE(0), flags, question ? 1 : 0, address ? 1 : 0, 0, 0)];
  if (question) parts.push(query.subarray(HEADER_BYTES, question.end));
  if (address) {
    const bytes = Buffer.from(address.split('.').map(Number));
    parts.push(packWords(POINTER_TO_QUESTION, TYPE.a, CLASS_IN, 0, TTL_SECONDS, bytes.length), bytes);
  }
  return Buffer.concat(parts);
}

function packWords(...words: number[]): Buffer {
  return Buffer.from(words.flatMap((word) => [word >> 8, word & 255]));
}

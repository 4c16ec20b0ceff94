// The pods' name server. It answers for the cluster domain itself, and asks the node's servers about other names.
import { createSocket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { connect, isIPv6, type Socket } from 'node:net';
import { pipeline } from 'node:stream/promises';
import {
  buildReply,
  DNS_PORT,
  type DnsRecord,
  MAX_DATAGRAM_BYTES,
  RECORD_TYPE,
  REPLY_CODE,
  readQuery,
} from '../../relay/dns.js';
import { withTimeout } from '../../time/timers.js';
import { isLocalNetworkAddress } from '../addresses.js';
import type { Protocol, RoutingTable } from '../protocol.js';

/** For each of the node's servers. Resolvers wait 5 s in all. */
const UPSTREAM_TIMEOUT_MS = 2000;
const MAX_WAITING_QUERIES = 512;
const MAX_ALIASES = 8;
const MAX_MESSAGE_BYTES = 65_535;
const IDLE_MS = 30_000;

export class NameServer {
  #table: Pick<RoutingTable, 'clusterDomain' | 'nameservers'> = { clusterDomain: '', nameservers: [] };
  readonly #records = new Map<string, DnsRecord[]>();
  #waiting = 0;

  setTable(table: RoutingTable): void {
    this.#table = table;
    this.#records.clear();
    for (const record of table.records) {
      const known = this.#records.get(record.name);
      if (known) known.push(record);
      else this.#records.set(record.name, [record]);
    }
  }

  /** The reply to any bytes, or undefined if they deserve none. Never rejects. */
  async answer(query: Buffer, protocol: Protocol): Promise<Buffer | undefined> {
    const { question, reply } = readQuery(query);
    if (!question || this.#waiting >= MAX_WAITING_QUERIES) return reply;
    this.#waiting++;
    try {
      if (!this.#isOwn(question.name)) return await this.#forward(query, protocol);
      const code = this.#records.has(question.name) ? REPLY_CODE.ok : REPLY_CODE.noSuchName;
      const records = await this.#resolve(question.name, question.type, MAX_ALIASES);
      const maxBytes = protocol === 'UDP' ? MAX_DATAGRAM_BYTES : MAX_MESSAGE_BYTES;
      return buildReply(query, code, { question, records, maxBytes });
    } catch {
      return buildReply(query, REPLY_CODE.serverFailure, { question });
    } finally {
      this.#waiting--;
    }
  }

  /** Serves a client whose reply did not fit in a datagram. */
  serve(socket: Socket): void {
    const answer = (query: Buffer): Promise<Buffer | undefined> => this.answer(query, 'TCP');
    async function* reply(queries: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
      for await (const query of queries) yield frameMessage((await answer(query)) ?? Buffer.alloc(0));
    }
    socket.setTimeout(IDLE_MS, () => socket.destroy());
    pipeline(socket, readMessages, reply, socket).catch(() => socket.destroy());
  }

  #isOwn(name: string): boolean {
    const reversed = /^((?:\d+\.){4})in-addr\.arpa$/.exec(name)?.[1];
    if (reversed) return isLocalNetworkAddress(reversed.slice(0, -1).split('.').reverse().join('.'));
    return name.endsWith(`.${this.#table.clusterDomain}`);
  }

  async #resolve(name: string, type: number, aliasesLeft: number): Promise<DnsRecord[]> {
    if (!this.#isOwn(name)) {
      if (type !== RECORD_TYPE.A) return [];
      const found = await lookup(name, { family: 4, all: true }).catch(() => []);
      return found.map(({ address }) => ({ name, type: 'A', address }));
    }
    const records = this.#records.get(name) ?? [];
    const [first] = records;
    if (first?.type === 'CNAME' && type !== RECORD_TYPE.CNAME) {
      if (aliasesLeft === 0) throw new Error(`${name} is an alias of itself`);
      return [first, ...(await this.#resolve(first.target, type, aliasesLeft - 1))];
    }
    // Most clients take the first address, so this spreads them over a headless Service's pods.
    const matching = records.filter((record) => RECORD_TYPE[record.type] === type);
    return [...matching.splice(Math.floor(Math.random() * matching.length)), ...matching];
  }

  async #forward(query: Buffer, protocol: Protocol): Promise<Buffer> {
    const ask = protocol === 'UDP' ? askByDatagram : askByStream;
    for (const server of this.#table.nameservers) {
      const reply = await withTimeout(UPSTREAM_TIMEOUT_MS, undefined, (signal) => ask(server, query, signal)).catch(
        () => {},
      );
      if (reply) return reply;
    }
    throw new Error("none of the node's name servers answers");
  }
}

async function askByDatagram(server: string, query: Buffer, signal: AbortSignal): Promise<Buffer | undefined> {
  const socket = createSocket(isIPv6(server) ? 'udp6' : 'udp4');
  try {
    socket.connect(DNS_PORT, server);
    await once(socket, 'connect', { signal });
    socket.send(query);
    return (await once(socket, 'message', { signal }))[0] as Buffer;
  } finally {
    socket.close();
  }
}

async function askByStream(server: string, query: Buffer, signal: AbortSignal): Promise<Buffer | undefined> {
  const socket = connect({ host: server, port: DNS_PORT, signal });
  socket.write(frameMessage(query));
  for await (const reply of readMessages(socket)) return reply;
  return undefined;
}

/** Over TCP, each message follows its length. */
function frameMessage(message: Buffer): Buffer {
  return Buffer.concat([Buffer.from([message.length >> 8, message.length & 255]), message]);
}

async function* readMessages(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let held = Buffer.alloc(0);
  for await (const chunk of chunks) {
    held = Buffer.concat([held, chunk]);
    while (held.length >= 2 && held.length >= 2 + held.readUInt16BE()) {
      const end = 2 + held.readUInt16BE();
      yield held.subarray(2, end);
      held = held.subarray(end);
    }
  }
}

// The few IPv4 packets that the relay reads and writes itself (RFCs 791, 9293, 768 and 792).
import type { SocketAddress } from '../protocol.js';

export interface Syn {
  kind: 'syn';
  from: SocketAddress;
  to: SocketAddress;
  sequence: number;
}

export interface Datagram {
  kind: 'datagram';
  from: SocketAddress;
  to: SocketAddress;
  payload: Buffer;
}

export interface Ping {
  kind: 'ping';
  from: string;
  to: string;
  message: Buffer;
}

const PROTOCOL = { icmp: 1, tcp: 6, udp: 17 };
const HEADER_BYTES = { ip: 20, tcp: 20, udp: 8 };
const FRAGMENT_BITS = 0x3fff;
const TIME_TO_LIVE = 64;
const RST_ACK = 0x14;
const ECHO = { request: 8, reply: 0 };

/** Reads any bytes. The helper passes on no TCP segment but a SYN. */
export function parsePacket(packet: Buffer): Syn | Datagram | Ping | undefined {
  if (packet.length < HEADER_BYTES.ip || packet.readUInt16BE(6) & FRAGMENT_BITS) return undefined;
  const [source, destination] = [packet.subarray(12, 16).join('.'), packet.subarray(16, 20).join('.')];
  const body = packet.subarray((packet.readUInt8(0) & 15) * 4);
  if (body.length < HEADER_BYTES.udp) return undefined;
  const protocol = packet.readUInt8(9);
  if (protocol === PROTOCOL.icmp) {
    return body[0] === ECHO.request ? { kind: 'ping', from: source, to: destination, message: body } : undefined;
  }
  const from = { address: source, port: body.readUInt16BE(0) };
  const to = { address: destination, port: body.readUInt16BE(2) };
  if (from.port === 0 || to.port === 0) return undefined;
  if (protocol === PROTOCOL.tcp) return { kind: 'syn', from, to, sequence: body.readUInt32BE(4) };
  return protocol === PROTOCOL.udp
    ? { kind: 'datagram', from, to, payload: body.subarray(HEADER_BYTES.udp) }
    : undefined;
}

/** What a closed port answers. */
export function buildReset({ from, to, sequence }: Syn): Buffer {
  const segment = beginWithPorts(HEADER_BYTES.tcp, to, from);
  segment.writeUInt32BE((sequence + 1) >>> 0, 8);
  segment.set([(HEADER_BYTES.tcp / 4) << 4, RST_ACK], 12);
  const pseudoHeader = Buffer.from([
    ...toBytes(to.address),
    ...toBytes(from.address),
    0,
    PROTOCOL.tcp,
    0,
    segment.length,
  ]);
  segment.writeUInt16BE(computeChecksum(Buffer.concat([pseudoHeader, segment])), 16);
  return wrap(PROTOCOL.tcp, to.address, from.address, segment);
}

/** It has no checksum, which IPv4 allows. */
export function buildDatagram(from: SocketAddress, to: SocketAddress, payload: Buffer): Buffer {
  const header = beginWithPorts(HEADER_BYTES.udp, from, to);
  header.writeUInt16BE(header.length + payload.length, 4);
  return wrap(PROTOCOL.udp, from.address, to.address, header, payload);
}

export function buildEchoReply({ from, to, message }: Ping): Buffer {
  const reply = Buffer.from(message);
  reply.set([ECHO.reply, 0, 0, 0]);
  reply.writeUInt16BE(computeChecksum(reply), 2);
  return wrap(PROTOCOL.icmp, to, from, reply);
}

function beginWithPorts(bytes: number, from: SocketAddress, to: SocketAddress): Buffer {
  const header = Buffer.alloc(bytes);
  header.writeUInt16BE(from.port, 0);
  header.writeUInt16BE(to.port, 2);
  return header;
}

/** The kernel fills in the length, the identification and the checksum. */
function wrap(protocol: number, from: string, to: string, ...body: Buffer[]): Buffer {
  const header = [0x45, 0, 0, 0, 0, 0, 0, 0, TIME_TO_LIVE, protocol, 0, 0, ...toBytes(from), ...toBytes(to)];
  return Buffer.concat([Buffer.from(header), ...body]);
}

function toBytes(address: string): number[] {
  return address.split('.').map(Number);
}

/** RFC 1071. */
function computeChecksum(bytes: Buffer): number {
  let sum = 0;
  for (const [index, byte] of bytes.entries()) sum += index % 2 ? byte : byte << 8;
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >>> 16);
  return ~sum & 0xffff;
}

// The TCP sockets of this network namespace, and the processes that have them open, as /proc tells.
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { isIPv4, SocketAddress } from 'node:net';
import { endianness } from 'node:os';
import { hasCode } from '../errors/errors.js';

export interface TcpSocket {
  /** An IPv4 address is given as such, even for an IPv6 socket. */
  address: string;
  /** 0 for a listener. */
  remotePort: number;
  /** 0 while no process has it open, as before a connection is accepted. */
  inode: number;
}

/** Where a process has a socket open. */
export interface Descriptor {
  pid: number;
  fd: string;
}

const GONE = ['ENOENT', 'ESRCH'];
const DENIED = ['EACCES', 'EPERM'];

let reading: Promise<string> | undefined;

/** The sockets on a local port. The kernel walks a large table for this, so callers at one time share a reading. */
export async function listTcpSockets(port: number): Promise<TcpSocket[]> {
  reading ??= readTables().finally(() => {
    reading = undefined;
  });
  const hexPort = port.toString(16).toUpperCase().padStart(4, '0');
  const row = new RegExp(`^ *\\d+: (\\w+):${hexPort} \\w+:(\\w+)(?: +\\S+){6} +(\\d+)`, 'gm');
  return Array.from((await reading).matchAll(row), ([, address = '', remotePort = '', inode]) => ({
    address: decodeAddress(address),
    remotePort: Number.parseInt(remotePort, 16),
    inode: Number(inode),
  }));
}

/** The listeners that a connection to `ip` may reach. There are several only with SO_REUSEPORT. */
export function selectListeners(sockets: TcpSocket[], ip: string): TcpSocket[] {
  const preferred = isIPv4(ip)
    ? [ip, '0.0.0.0', '::']
    : [new SocketAddress({ address: ip, family: 'ipv6' }).address, '::'];
  const matches = preferred.map((each) => sockets.filter(({ address, remotePort }) => !remotePort && address === each));
  return matches.find((listeners) => listeners.length > 0) ?? [];
}

/** Searches the open files of `pids`. Gives `hidden` if the socket was not found and one of them may not be examined. */
export function findDescriptor(pids: number[], inode: number): Descriptor | 'hidden' | undefined {
  let outcome: 'hidden' | undefined;
  for (const pid of pids) {
    try {
      const fd = listDescriptors(pid).find((each) => isOpenAt({ pid, fd: each }, inode));
      if (fd !== undefined) return { pid, fd };
    } catch (error) {
      if (hasCode(error, ...DENIED)) outcome = 'hidden';
      else if (!hasCode(error, ...GONE)) throw error;
    }
  }
  return outcome;
}

export function isStillOpen(descriptor: Descriptor, inode: number): boolean {
  try {
    return isOpenAt(descriptor, inode);
  } catch (error) {
    if (hasCode(error, ...DENIED)) return false;
    throw error;
  }
}

// Without root, `fd` is closed for a process that has a subordinate ID. Since Linux 5.14 `fdinfo` is open, and has inodes.

function listDescriptors(pid: number): string[] {
  return readdirSync(`/proc/${pid}/fdinfo`);
}

function isOpenAt({ pid, fd }: Descriptor, inode: number): boolean {
  try {
    try {
      return readlinkSync(`/proc/${pid}/fd/${fd}`) === `socket:[${inode}]`;
    } catch (error) {
      if (!hasCode(error, ...DENIED)) throw error;
      return readFileSync(`/proc/${pid}/fdinfo/${fd}`, 'latin1').includes(`\nino:\t${inode}\n`);
    }
  } catch (error) {
    if (hasCode(error, ...GONE)) return false;
    throw error;
  }
}

async function readTables(): Promise<string> {
  const hasIpv6 = !/^TCP6: inuse 0$/m.test(await readTable('sockstat6'));
  return (await readTable('tcp')) + (hasIpv6 ? await readTable('tcp6') : '');
}

async function readTable(name: string): Promise<string> {
  try {
    return await readFile(`/proc/net/${name}`, 'latin1');
  } catch (error) {
    // IPv6 may be turned off.
    if (hasCode(error, 'ENOENT')) return '';
    throw error;
  }
}

/** The kernel prints each 32 bits as a number, in this machine's byte order. */
function decodeAddress(hex: string): string {
  const bytes = Buffer.from(hex, 'hex');
  if (endianness() === 'LE') bytes.swap32();
  if (bytes.length === 4) return bytes.join('.');
  const groups = bytes.toString('hex').replace(/.{4}(?!$)/g, '$&:');
  return new SocketAddress({ address: groups, family: 'ipv6' }).address.replace(/^::ffff:(?=\d+\.)/, '');
}

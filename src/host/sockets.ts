// The TCP sockets of this network namespace, and the processes that have them open, as /proc tells.
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { isIPv4, SocketAddress } from 'node:net';
import { endianness } from 'node:os';
import { hasCode } from '../errors/errors.js';
import { Semaphore } from '../time/semaphore.js';

export interface TcpSocket {
  /** An IPv4 address is given as such, even for an IPv6 socket. */
  address: string;
  /** 0 for a listener. */
  remotePort: number;
  isEstablished: boolean;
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

const oneAtATime = new Semaphore(1);
let nextReading: Promise<string> | undefined;

/**
 * The sockets on a local port, read after the call. The kernel walks a large table for this, so all who call during
 * one reading share the next.
 */
export async function listTcpSockets(port: number): Promise<TcpSocket[]> {
  const reading = (nextReading ??= oneAtATime.take(() => {
    nextReading = undefined;
    return readTables();
  }));
  const hexPort = port.toString(16).toUpperCase().padStart(4, '0');
  const row = new RegExp(`^ *\\d+: (\\w+):${hexPort} \\w+:(\\w+) (\\w+)(?: +\\S+){5} +(\\d+)`, 'gm');
  return Array.from((await reading).matchAll(row), ([, address = '', remotePort = '', state, inode]) => ({
    address: decodeAddress(address),
    remotePort: Number.parseInt(remotePort, 16),
    isEstablished: state === '01',
    inode: Number(inode),
  }));
}

/** Every listener in the network namespace of a process. None if that has ended. */
export async function listListeners(pid: number | 'self'): Promise<{ address: string; port: number; inode: number }[]> {
  const tables = (await readTable('tcp', pid)) + (await readTable('tcp6', pid));
  return Array.from(
    tables.matchAll(/^ *\d+: (\w+):(\w+) \S+ 0A(?: +\S+){5} +(\d+)/gm),
    ([, address = '', port = '', inode]) => ({
      address: decodeAddress(address),
      port: Number.parseInt(port, 16),
      inode: Number(inode),
    }),
  );
}

/** The sockets that these processes have open, as far as they may be examined. */
export function listSocketInodes(pids: number[]): Set<number> {
  const ifVisible = <T>(read: () => T[]): T[] => {
    try {
      return read();
    } catch (error) {
      if (hasCode(error, ...GONE, ...DENIED)) return [];
      throw error;
    }
  };
  const descriptors = pids.flatMap((pid) => ifVisible(() => listDescriptors(pid).map((fd) => ({ pid, fd }))));
  return new Set(descriptors.flatMap((descriptor) => ifVisible(() => [readInode(descriptor)])));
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

function isOpenAt(descriptor: Descriptor, inode: number): boolean {
  try {
    return readInode(descriptor) === inode;
  } catch (error) {
    if (hasCode(error, ...GONE)) return false;
    throw error;
  }
}

/** NaN if it is known not to be a socket. */
function readInode({ pid, fd }: Descriptor): number {
  try {
    return Number(/^socket:\[(\d+)\]$/.exec(readlinkSync(`/proc/${pid}/fd/${fd}`))?.[1]);
  } catch (error) {
    if (!hasCode(error, ...DENIED)) throw error;
    return Number(/^ino:\t(\d+)$/m.exec(readFileSync(`/proc/${pid}/fdinfo/${fd}`, 'latin1'))?.[1]);
  }
}

async function readTables(): Promise<string> {
  const hasIpv6 = !/^TCP6: inuse 0$/m.test(await readTable('sockstat6'));
  return (await readTable('tcp')) + (hasIpv6 ? await readTable('tcp6') : '');
}

async function readTable(name: string, pid: number | 'self' = 'self'): Promise<string> {
  try {
    return await readFile(`/proc/${pid}/net/${name}`, 'latin1');
  } catch (error) {
    // IPv6 may be turned off.
    if (hasCode(error, ...GONE)) return '';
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

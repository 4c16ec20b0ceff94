// Network namespaces in which a test runs its own functions, and stand-ins for what they reach.
import { execFile } from 'node:child_process';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import net from 'node:net';
import { promisify } from 'node:util';
import type { ExecutionContext } from 'ava';
import { listProcesses } from '../../src/host/processes.js';
import { temporaryFolder } from './folders.js';
import { startProgram } from './programs.js';

export const become = (uid: number) => (uid ? ['setpriv', `--reuid=${uid}`, `--regid=${uid}`, '--clear-groups'] : []);

/** The node's DNS. It gives its own address for every name that `records` lacks, and none for one that it maps to ''. */
export async function startDns(address: string, records: Record<string, string> = {}) {
  const asked: string[] = [];
  const socket = createSocket('udp4').on('message', (query, from) => {
    const labels = [];
    let at = 12;
    for (; query[at]; at += query[at] + 1) labels.push(query.toString('latin1', at + 1, at + 1 + query[at]));
    const name = labels.join('.').toLowerCase();
    asked.push(name);
    const found = records[name] ?? address;
    const record = found ? [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, ...found.split('.').map(Number)] : [];
    const header = [query[0], query[1], 0x81, found ? 0x80 : 0x83, 0, 1, 0, found ? 1 : 0, 0, 0, 0, 0];
    socket.send(Buffer.from([...header, ...query.subarray(12, at + 5), ...record]), from.port, from.address);
  });
  await once(socket.bind(53, address).unref(), 'listening');
  return asked;
}

export async function listen(t: ExecutionContext, host: string, port: number, serve: (socket: net.Socket) => void) {
  const server = net.createServer({ allowHalfOpen: true }, (socket) => serve(socket.on('error', () => {}).unref()));
  await once(server.listen(port, host), 'listening');
  t.teardown(() => void server.close());
  return (server.address() as net.AddressInfo).port;
}

/** In a pod, this is `require`. */
export const load = createRequire(import.meta.url);

/** What the functions that run in a pod can use, under the same names as in the tests. */
const PRELUDE = `
  const net = require('net'), http = require('http'), http2 = require('http2'), { once } = require('events');
  const load = require, exchange = ${String(exchange)};`;

export interface NamespaceOptions {
  uid?: number;
  nameserver: string;
  searches: string[];
  /** More source for the functions that run there. */
  prelude?: string;
}

/** A network namespace as a runtime makes it, with a resolv.conf. */
export async function makeNamespace(
  t: ExecutionContext,
  { uid = 0, nameserver, searches, prelude = '' }: NamespaceOptions,
) {
  const files = temporaryFolder({
    'resolv.conf': `nameserver ${nameserver}\nsearch ${searches.join(' ')}\noptions ndots:5 timeout:1 attempts:5\n`,
  });
  const script = 'mount --bind "$0/resolv.conf" /etc/resolv.conf && echo ready && exec sleep infinity';
  const unshare = ['unshare', '--net', '--mount', ...(uid ? ['--map-root-user'] : [])];
  const holder = startProgram('env', [...become(uid), ...unshare, 'sh', '-c', script, files]);
  t.teardown(() => holder.stop());
  await holder.waitUntil('to be ready', () => holder.output().includes('ready'));
  const enter = (work: (...args: any[]) => unknown, args: unknown[], then: string) => [
    `--target=${holder.pid}`,
    '--net',
    '--mount',
    `--wd=${process.cwd()}`,
    process.execPath,
    '-e',
    `${PRELUDE} ${prelude} Promise.resolve((${String(work)})(...${JSON.stringify(args)})).then(${then})`,
  ];
  return {
    uid: `pod-${holder.pid}`,
    path: `/proc/${holder.pid}/ns/net`,
    holder,
    /** Runs a function in the pod. It sees its arguments and the prelude, and nothing else of the test. */
    async run<A extends unknown[], R>(work: (...args: A) => R, ...args: A): Promise<Awaited<R>> {
      const print = '(it) => process.stdout.write(JSON.stringify(it ?? null), () => process.exit())';
      return JSON.parse((await promisify(execFile)('nsenter', enter(work, args, print), { timeout: 90_000 })).stdout);
    },
    /** The same, for one that goes on running once it has returned. */
    async start<A extends unknown[]>(work: (...args: A) => unknown, ...args: A) {
      const program = startProgram('nsenter', enter(work, args, '() => console.log("started")'));
      t.teardown(() => program.stop());
      await program.waitUntil('to start', () => program.output().includes('started'));
      return program;
    },
  };
}

/** Sends `text`, half-closes, and gives all that comes back, followed by the code of any error. */
export function exchange(host: string, port: number, text: string): Promise<string> {
  return new Promise((resolve) => {
    let answer = '';
    const socket = net.connect({ host, port }).end(text, 'latin1');
    socket.on('data', (chunk) => (answer += chunk.toString('latin1')));
    socket.on('error', (error: NodeJS.ErrnoException) => (answer += error.code)).on('close', () => resolve(answer));
  });
}

/** The PID of the relay that runs for an agent's root folder. */
export function findRelay(root: string): number | undefined {
  const isRelay = (pid: number) => {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes(`relay.js\0${root}/`);
    } catch {
      return false;
    }
  };
  return listProcesses().find(({ pid }) => isRelay(pid))?.pid;
}

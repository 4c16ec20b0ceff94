// Real namespaces and a real relay, with stand-ins for a domain's DNS and gateway.
import { execFile } from 'node:child_process';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { chownSync, readFileSync } from 'node:fs';
import http from 'node:http';
import http2 from 'node:http2';
import { createRequire } from 'node:module';
import net from 'node:net';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import type { ExecutionContext } from 'ava';
import { killIfAlive } from '../../../src/host/processes.js';
import { RelayClient } from '../../../src/seal/network/client.js';
import { type NetworkFacts, planNetwork } from '../../../src/seal/network/rules.js';
import { temporaryFolder } from '../../support/folders.js';
import { startProgram } from '../../support/programs.js';
import { nodeIp } from '../../support/suite.js';

export const relayProgram = fileURLToPath(new URL('../../../src/seal/network/relay/main.js', import.meta.url));
export const PEER = 'job-0-spu.alice.svc';
const POD_NAMESERVER = '10.96.0.10';
const SEARCHES = ['bob.svc.cluster.local', 'svc.cluster.local', 'cluster.local'];

const become = (uid: number) => (uid ? ['setpriv', `--reuid=${uid}`, `--regid=${uid}`, '--clear-groups'] : []);

export function defineCluster(...endpoints: string[]): string {
  return JSON.stringify({ parties: [{ name: 'any', services: [{ portName: 'spu', endpoints }] }] });
}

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

let domains = 0;

/** A domain of the test's own, whose DNS and gateway are at `address`. `block` keeps test files apart. */
export async function startDomain(t: ExecutionContext, block: number, { uid = 0, records = {} } = {}) {
  const address = `127.77.${block}.${++domains}`;
  const asked = await startDns(address, records);
  const home = temporaryFolder();
  chownSync(home, uid, uid);
  const folder = `${home}/${'deep '.repeat(25)}`;
  await promisify(execFile)('env', [...become(uid), 'mkdir', folder]);
  const clients: RelayClient[] = [];
  const warnings: string[] = [];
  const openClient = () => {
    const log = { warn: (text: unknown) => void warnings.push(String(text)) };
    clients.push(new RelayClient({ folder, log, command: [...become(uid), process.execPath, relayProgram] }));
    return clients[clients.length - 1];
  };
  const domain = {
    address,
    asked,
    folder,
    warnings,
    openClient,
    relay: openClient(),
    readLog: () => readFileSync(`${folder}/relay.log`, 'utf8'),
    plan: (facts: Partial<NetworkFacts> = {}) =>
      planNetwork({
        podIp: nodeIp,
        ports: [],
        domain: { id: 'bob', taskId: 'job', clusterDefinition: defineCluster(PEER, 'job-0-spu.carol.svc') },
        peers: ['alice'],
        reach: [],
        dns: { servers: [address], searches: SEARCHES },
        podNameservers: [POD_NAMESERVER],
        ...facts,
      }),
    async startPod(facts: Partial<NetworkFacts> = {}) {
      const pod = await makeNamespace(t, uid);
      await domain.relay.attach(pod.uid, pod.path, domain.plan(facts));
      return { ...pod, usage: async () => (await domain.relay.usage(pod.uid))! };
    },
  };
  t.teardown(async () => {
    const pid = await openClient().start();
    for (const client of clients) await client.close();
    killIfAlive(pid);
  });
  return domain;
}

/** In a pod, this is `require`. */
export const load = createRequire(import.meta.url);

/** What the functions that run in a pod can use, under the same names as in the tests. */
const PRELUDE = `
  const net = require('net'), http = require('http'), http2 = require('http2'), { once } = require('events');
  const load = require, PEER = '${PEER}', exchange = ${String(exchange)}, ask2 = ${String(ask2)};`;

/** A network namespace as a runtime makes it, with a resolv.conf. */
export async function makeNamespace(t: ExecutionContext, uid = 0) {
  const files = temporaryFolder({
    'resolv.conf': `nameserver ${POD_NAMESERVER}\nsearch ${SEARCHES.join(' ')}\noptions ndots:5 timeout:1\n`,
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
    `${PRELUDE} Promise.resolve((${String(work)})(...${JSON.stringify(args)})).then(${then})`,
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

/** One HTTP/2 request. */
export function ask2(session: http2.ClientHttp2Session, headers: http2.OutgoingHttpHeaders, body?: string) {
  return new Promise<{ headers?: http2.IncomingHttpHeaders; body: string; reset: number }>((resolve) => {
    const result: any = { body: '' };
    const stream = session.request(headers, { endStream: body === undefined }).on('error', () => {});
    if (body !== undefined) stream.end(body);
    stream.on('response', (it) => (result.headers = it)).on('data', (chunk) => (result.body += chunk));
    stream.on('close', () => resolve({ ...result, reset: stream.rstCode }));
  });
}

export interface Heard {
  host: string;
  line: string;
  headers: http.IncomingHttpHeaders;
  body: string;
  trailers: NodeJS.Dict<string>;
}

/** A gateway that records each request and answers `from HOST`, except at paths that `routes` has. */
export async function startGateway(t: ExecutionContext, address: string, routes: Record<string, any> = {}) {
  const heard: Heard[] = [];
  const handle = (request: any, response: any) => {
    if (routes[request.url]) return routes[request.url](request, response);
    const { authority, headers, method, url } = request;
    const entry = { host: authority ?? headers.host, line: `${method} ${url}`, headers, body: '', trailers: {} };
    heard.push(entry);
    request.on('data', (chunk: Buffer) => (entry.body += chunk));
    request.on('end', () => {
      entry.trailers = { ...request.trailers };
      response.end(`from ${entry.host}\n`);
    });
  };
  const servers = { http1: http.createServer(handle), http2: http2.createServer({ maxSessionMemory: 999 }, handle) };
  await listen(t, address, 80, (socket) =>
    socket.once('data', (start: Buffer) => {
      const isHttp2 = start.toString('latin1', 0, 3) === 'PRI';
      socket.pause().unshift(start);
      (isHttp2 ? servers.http2 : servers.http1).emit('connection', socket);
      socket.allowHalfOpen = false;
      if (!isHttp2) socket.on('data', () => {}).resume();
    }),
  );
  return { heard, ...servers };
}

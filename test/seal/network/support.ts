// Real namespaces and a real relay, with stand-ins for a domain's DNS and gateway.
import { execFile } from 'node:child_process';
import { chownSync, readFileSync } from 'node:fs';
import http from 'node:http';
import http2 from 'node:http2';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import type { ExecutionContext } from 'ava';
import { killIfAlive } from '../../../src/host/processes.js';
import { RelayClient } from '../../../src/seal/network/client.js';
import { type NetworkFacts, planNetwork } from '../../../src/seal/network/rules.js';
import { temporaryFolder } from '../../support/folders.js';
import { become, listen, makeNamespace, startDns } from '../../support/namespaces.js';
import { nodeIp } from '../../support/sandbox.js';

export const relayProgram = fileURLToPath(new URL('../../../src/seal/network/relay/main.js', import.meta.url));
export const PEER = 'job-0-spu.alice.svc';
const POD_NAMESERVER = '10.96.0.10';
const SEARCHES = ['bob.svc.cluster.local', 'svc.cluster.local', 'cluster.local'];

export function defineCluster(...endpoints: string[]): string {
  return JSON.stringify({ parties: [{ name: 'any', services: [{ portName: 'spu', endpoints }] }] });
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
      const pod = await makePodNamespace(t, uid);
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

export function makePodNamespace(t: ExecutionContext, uid = 0) {
  const prelude = `const PEER = '${PEER}', ask2 = ${String(ask2)};`;
  return makeNamespace(t, { uid, nameserver: POD_NAMESERVER, searches: SEARCHES, prelude });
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

import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { type WebSocket, WebSocketServer } from 'ws';
import { waitFor } from './wait.js';

export interface Received {
  type: string;
  key?: string;
  payload?: string;
}

export interface Peer {
  socket: WebSocket;
  query: URLSearchParams;
  frames: { data: Buffer; isBinary: boolean }[];
  text(): string;
}

/** The width of the columns in which the platform keeps an error. A longer one rolls back all that its packet did. */
const ERROR_COLUMN = 5000;

/** Stands in for Choerodon's server, which cannot be had: the link, its side channels, and the audit's endpoint. */
export class Platform {
  readonly packets: Received[] = [];
  readonly links: Peer[] = [];
  readonly channels: Peer[] = [];
  readonly posts: { url: string; body: string }[] = [];
  /** The status with which handshakes are refused, if any. */
  refusal: number | undefined;
  refused = 0;
  /** If set, a link with another token is turned down. */
  token: string | undefined;
  /** How many handshakes of downloads reach other replicas, which turn them down, before one reaches the right one. */
  otherReplicas = 0;
  /** If set, each link is greeted as the real one does: with `agent_init` if it has this version, else with an upgrade. */
  expected: { version: string; init: object } | undefined;
  readonly #taken = new Set<object>();
  readonly server = createServer(async (request, response) => {
    this.posts.push({ url: request.url ?? '', body: await text(request) });
    response.end();
  });

  static async start({ autoPong = true } = {}): Promise<Platform> {
    const platform = new Platform();
    const sockets = new WebSocketServer({ noServer: true, autoPong });
    platform.server.on('upgrade', (request, socket, head) => {
      const status = platform.#chooseRefusal(new URL(request.url ?? '', platform.url).searchParams);
      if (status) {
        platform.refused += 1;
        socket.end(`HTTP/1.1 ${status} Refused\r\n\r\n`);
      } else sockets.handleUpgrade(request, socket, head, (opened) => platform.#accept(opened, request.url ?? ''));
    });
    await once(platform.server.listen(0, '127.0.0.1'), 'listening');
    return platform;
  }

  get url(): string {
    return `ws://127.0.0.1:${(this.server.address() as AddressInfo).port}/websocket`;
  }

  /** Waits for an open link. */
  link(): Promise<Peer> {
    return waitFor('the link', () => this.links.find(({ socket }) => socket.readyState === socket.OPEN));
  }

  /** Text is sent as the payload unchanged, which is how to write a 64-bit number. */
  async send(type: string, key: string, payload: object | string = ''): Promise<void> {
    (await this.link()).socket.send(toFrame(type, key, payload));
  }

  /** The first packet of a type, and with this text in its key or payload, that no earlier call has taken. */
  async take(type: string, holding = ''): Promise<Received & { json: any }> {
    const matches = (packet: Received) => packet.type === type && `${packet.key} ${packet.payload}`.includes(holding);
    const packet = await this.#takeFrom(this.packets, matches, `${type} ${holding}`);
    const json = /^[[{]/.test(packet.payload ?? '') ? JSON.parse(packet.payload ?? '') : undefined;
    const fault = findFault(packet, json);
    if (fault) throw new Error(`the platform cannot take this ${type}: ${fault}`);
    return { ...packet, json };
  }

  /** Sends a command, and takes the reply of the given type that bears its key. */
  async ask(type: string, key: string, payload: object | string = '', replyType = type) {
    await this.send(type, key, payload);
    return this.take(replyType, key);
  }

  channel(processor: string): Promise<Peer> {
    return this.#takeFrom(this.channels, ({ query }) => query.get('processor') === processor, processor);
  }

  close(): void {
    for (const { socket } of [...this.links, ...this.channels]) socket.terminate();
    this.server.close();
  }

  async #takeFrom<T extends object>(items: T[], matches: (item: T) => boolean, what: string): Promise<T> {
    const find = () => {
      const found = items.find((item) => !this.#taken.has(item) && matches(item));
      if (found) return this.#taken.add(found) && found;
      const failures = this.packets.filter((packet) => packet.type.endsWith('_failed') && !this.#taken.has(packet));
      throw new Error(`the failures so far are ${JSON.stringify(failures)}`);
    };
    return waitFor(what, find, { seconds: 120 });
  }

  /** The platform's own checks set no status when they turn a handshake down, so it answers 200. */
  #chooseRefusal(query: URLSearchParams): number | undefined {
    const processor = query.get('processor');
    if (processor === 'agent' && this.token && query.get('token') !== this.token) return 200;
    if (processor === 'agent_download_log' && this.otherReplicas-- > 0) return 200;
    return this.refusal;
  }

  #greet({ socket, query }: Peer): void {
    if (!this.expected) return;
    const { version, init } = this.expected;
    if (query.get('version') === version) return socket.send(toFrame('agent_init', 'cluster:7', init));
    const releaseName = 'choerodon-cluster-agent-edge';
    const chart = {
      repoUrl: this.url.replace('ws', 'http'),
      chartName: 'choerodon-cluster-agent',
      chartVersion: version,
    };
    const upgrade = { ...chart, namespace: 'choerodon', releaseName, values: 'config: {}', imagePullSecrets: null };
    socket.send(toFrame('helm_release_upgrade', `cluster:7.release:${releaseName}`, upgrade));
  }

  #accept(socket: WebSocket, url: string): void {
    const frames: Peer['frames'] = [];
    const query = new URL(url, this.url).searchParams;
    const isLink = query.get('processor') === 'agent';
    const text = (): string => {
      const parts = frames.map(({ data }) => data);
      // The platform decodes each frame of a shell by itself.
      return query.get('processor') === 'agent_exec' ? parts.join('') : Buffer.concat(parts).toString();
    };
    const peer = { socket, query, frames, text };
    (isLink ? this.links : this.channels).push(peer);
    if (isLink) this.#greet(peer);
    socket.on('error', () => {});
    socket.on('message', (data: Buffer, isBinary) => {
      frames.push({ data, isBinary });
      if (isLink) this.packets.push(JSON.parse(data.toString()));
    });
  }
}

/** Why the platform's handler would throw on a packet, or misread it. */
function findFault({ type, payload = '' }: Received, json: any): string | undefined {
  if (type.endsWith('_failed') && payload.length > ERROR_COLUMN) return 'the error is too long';
  if (type.endsWith('_job_info') && json?.length === 0) return 'no hooks must be written as null';
  if (type === 'git_ops_sync_event') {
    const joined: Record<string, string> = {};
    for (const { path, error } of json.metadata.errors ?? []) joined[path] = (joined[path] ?? '') + error;
    if (Object.values(joined).some(({ length }) => length > ERROR_COLUMN)) return "a file's errors are too long";
  }
  if (type === 'node_sync') {
    const quantities = json.flatMap((node) => [node.cpuAllocatable, node.memoryAllocatable, node.podAllocatable]);
    if (!quantities.every((it) => /^\d+(?:m|[KMG]i)?$/.test(it))) return `it cannot read all of ${quantities}`;
  }
  return undefined;
}

function toFrame(type: string, key: string, payload: object | string): string {
  const message = JSON.stringify({
    type,
    key,
    payload: typeof payload === 'string' ? payload : JSON.stringify(payload),
  });
  return JSON.stringify({ type: 'agent', key, group: 'cluster:7', message });
}

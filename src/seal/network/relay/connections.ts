// A pod's open connections: admits each, sends it on its way, and ends those that new rules no longer allow.
import { Socket } from 'node:net';
import { errorMessage } from '../../../errors/errors.js';
import { reset, SplicedSocket, splice } from '../../../relay/splice.js';
import { formatHostPort } from '../hosts.js';
import type { Destination, NetworkRules } from '../rules.js';
import { Dialer } from './dialer.js';
import { Gateway } from './gateway/gateway.js';
import { serveHttp } from './gateway/serve.js';
import { Quota } from './quota.js';
import type { Usage } from './usage.js';

export class Connections {
  readonly #usage: Usage;
  readonly #quota: Quota;
  readonly #gateway: Gateway;
  /** Each socket, with the grants that it has used. */
  readonly #open = new Map<Socket, Set<string>>();
  #byAddress = new Map<string, Destination>();
  #dialer: Dialer;

  constructor(rules: NetworkRules, usage: Usage) {
    this.#usage = usage;
    this.#quota = new Quota((reason) => usage.refuse({ kind: 'limit', host: '', reason }));
    this.#dialer = new Dialer(rules.dns);
    this.#gateway = new Gateway({
      usage,
      quota: this.#quota,
      dial: (destination) => this.#dial(destination, new Socket()),
      use: (socket, destination) => this.#use(socket, destination),
    });
  }

  setRules({ destinations, inbound, dns }: NetworkRules): void {
    this.#byAddress = new Map(destinations.map((it) => [formatHostPort({ host: it.address, port: it.port }), it]));
    this.#dialer = new Dialer(dns);
    this.#gateway.setDestinations(destinations);
    const granted = new Set([...destinations.map(nameGrant), ...inbound.map(String)]);
    for (const [socket, used] of this.#open) if ([...used].some((grant) => !granted.has(grant))) socket.destroy();
  }

  acceptOutbound(socket: Socket, address: string, port: number): void {
    socket.on('error', () => {});
    const destination = this.#byAddress.get(formatHostPort({ host: address, port }));
    if (!destination || !this.#quota.take('outbound')) return reset(socket);
    const release = (): void => this.#quota.release('outbound');
    if (destination.protocol !== 'tcp')
      return serveHttp(this.#track(socket).once('close', release), destination.host, this.#gateway);
    const pod = this.#track(new SplicedSocket(socket));
    this.#use(pod, destination);
    const outside = this.#dial(destination, new SplicedSocket());
    void splice(pod, outside, this.#usage.meter('outbound', destination)).then(release);
  }

  acceptInbound(socket: Socket, port: number, connectInwards: (from: string) => Promise<Socket>): void {
    const host = socket.on('error', () => {}).remoteAddress;
    if (host === undefined || !this.#quota.take('inbound')) return reset(socket);
    const client = this.#track(new SplicedSocket(socket), String(port));
    const meter = this.#usage.meter('inbound', { host, port });
    meter.connected();
    void connectInwards(host)
      .then((inner) => splice(this.#track(inner, String(port)), client, meter))
      .catch((error: unknown) => {
        meter.failed(errorMessage(error));
        reset(client);
      })
      .finally(() => this.#quota.release('inbound'));
  }

  close(): void {
    for (const socket of this.#open.keys()) socket.destroy();
  }

  #dial(destination: Destination, socket: Socket): Socket {
    this.#track(this.#dialer.dial(destination, socket), nameGrant(destination));
    const fail = (error: Error): void => this.#usage.meter('outbound', destination).failed(errorMessage(error));
    return socket.once('error', fail).once('connect', () => socket.off('error', fail));
  }

  #use(socket: Socket, destination: Destination): void {
    const used = this.#open.get(socket);
    if (!used || used.has(nameGrant(destination))) return;
    used.add(nameGrant(destination));
    this.#usage.meter('outbound', destination).connected();
  }

  #track(socket: Socket, ...grants: string[]): Socket {
    this.#open.set(socket, new Set(grants));
    return socket.on('error', () => {}).once('close', () => this.#open.delete(socket));
  }
}

function nameGrant(destination: Destination): string {
  return `${destination.protocol} ${formatHostPort(destination)}`;
}

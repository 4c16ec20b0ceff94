// One pod's access to Kuscia's gateway: the check on every request, whatever its version of HTTP.
import type { Socket } from 'node:net';
import { formatHostPort, GATEWAY_PORT, type HostPort, parseDomain, parseHostPort } from '../../hosts.js';
import type { Destination } from '../../rules.js';
import type { Quota } from '../quota.js';
import type { Meter, Usage } from '../usage.js';
import type { Headers } from './headers.js';

export interface GatewayOptions {
  usage: Usage;
  quota: Quota;
  dial: (destination: Destination) => Socket;
  /** Notes that a connection from the pod carries requests to that destination. */
  use: (socket: Socket, destination: Destination) => void;
}

export interface RequestHead {
  method: string;
  authority: string;
  path: string;
  headers: Headers;
}

export interface Route {
  destination: Destination;
  /** To send on, in place of whatever the pod wrote. */
  authority: string;
  meter: Meter;
}

/** An answer that the relay gives itself. */
export interface LocalReply {
  status: number;
  message: string;
}

export class Gateway {
  readonly quota: Quota;
  readonly dial: GatewayOptions['dial'];
  /** The highest percentage of progress that has been passed on. */
  reportedPercent = 0;
  readonly #options: GatewayOptions;
  #byHost = new Map<string, Destination>();

  constructor(options: GatewayOptions) {
    this.#options = options;
    this.quota = options.quota;
    this.dial = options.dial;
  }

  setDestinations(destinations: Destination[]): void {
    const checked = destinations.filter(({ protocol }) => protocol !== 'tcp');
    // Given no scheme, or speaking HTTP/2, brpc names the address that it connected to as the host.
    this.#byHost = new Map(checked.flatMap((it) => [it.address, it.host].map((host) => [host, it] as const)));
  }

  check(socket: Socket, { method, authority, path, headers }: RequestHead): Route | LocalReply {
    const { host, port = GATEWAY_PORT } = parseHostPort(authority) ?? {};
    if (host === undefined) return this.refuse(400, { host: authority }, 'the host is malformed');
    // Kuscia's gateway would read a tunnel's bytes as new requests, bypassing these checks.
    if (method === 'CONNECT') return this.refuse(403, { host, port }, 'CONNECT is never passed on');
    const destination = port === GATEWAY_PORT ? this.#byHost.get(host) : undefined;
    if (!destination) return this.refuse(403, { host, port });
    if (!/^\/[!-~\x80-\xff]*$/.test(path)) return this.refuse(400, destination, 'the path is malformed');
    // For a host that it does not know, the gateway sends these to the master's collector of traces.
    if (path.startsWith('/zipkin')) return this.refuse(403, destination, "/zipkin is the gateway's own path");

    // The gateway puts this header's value in place of the host's domain. The link of BFIA parties needs it.
    const target = headers['x-ptp-target-node-id'];
    if (target !== undefined) {
      const domain = parseDomain(destination.host);
      const rewritten = `${destination.host.split('.')[0]}.${String(target)}.svc`;
      const other = domain === undefined ? undefined : this.#byHost.get(rewritten);
      if (other?.protocol !== 'http') return this.refuse(403, { host: rewritten, port });
      return this.#route(socket, other);
    }
    return this.#route(socket, destination);
  }

  /** Records a refusal. Without a reason, it is for want of a grant. */
  refuse(status: number, { host, port }: HostPort, reason?: string): LocalReply {
    this.#options.usage.refuse({ kind: 'http', host, port, reason });
    return { status, message: `refused by the sealed node: ${reason ?? 'its owner has not granted this host'}` };
  }

  #route(socket: Socket, destination: Destination): Route {
    this.#options.use(socket, destination);
    const meter = this.#options.usage.meter('outbound', destination);
    return { destination, authority: formatHostPort({ host: destination.host }), meter };
  }
}

export const TOO_MANY_REQUESTS: LocalReply = { status: 429, message: 'refused by the sealed node: too many requests' };

export function describeFailure({ authority }: Route, cause: string): LocalReply {
  return { status: 502, message: `the sealed node cannot reach ${authority}: ${cause}` };
}

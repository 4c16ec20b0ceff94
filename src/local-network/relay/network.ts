// What all pods of the local network share: its routing table, its name server and its ports on the node.
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { isIPv6, type Socket } from 'node:net';
import { errorMessage } from '../../errors/errors.js';
import { publishFile, readIfPresent } from '../../host/files.js';
import {
  explainBindFailure,
  type Listener,
  Listeners,
  listenOnNode,
  type WantedListeners,
} from '../../relay/listeners.js';
import { logFault } from '../../relay/log.js';
import { reset, splice } from '../../relay/splice.js';
import type { PortFailures, Protocol, RoutingTable, SocketAddress } from '../protocol.js';
import { Datagrams } from './datagrams.js';
import { NameServer } from './name-server.js';
import { formatAddress, Router, translateClient } from './router.js';

export class Network {
  readonly router: Router;
  readonly datagrams: Datagrams;
  readonly names = new NameServer();
  readonly #file: string;
  readonly #nodePorts = new Listeners();
  #lastChange: Promise<unknown> = Promise.resolve();

  /** Goes on with the table that an earlier relay left in `file`. */
  constructor(file: string, findPod: Router['findPod']) {
    this.#file = file;
    this.router = new Router(findPod);
    this.datagrams = new Datagrams(this.router);
    try {
      const saved = readIfPresent(file);
      if (saved) void this.#apply(JSON.parse(saved) as RoutingTable);
    } catch (error) {
      logFault(`cannot read ${file}: ${errorMessage(error)}`);
    }
  }

  setTable(table: RoutingTable): Promise<PortFailures> {
    const applied = this.#apply(table);
    try {
      publishFile(this.#file, JSON.stringify(table));
    } catch (error) {
      // A full disk must not freeze the table. The agent gives it to the next relay again.
      logFault(`cannot save ${this.#file}: ${errorMessage(error)}`);
    }
    return applied;
  }

  /** Opens a port on the node, and carries what arrives there to `to`. */
  publish(protocol: Protocol, at: SocketAddress, to: SocketAddress): Promise<Listener> {
    if (protocol === 'UDP') return this.#publishDatagrams(at, to);
    return listenOnNode(at.address, at.port, (socket) => void this.#acceptFromNode(socket, to));
  }

  #apply(table: RoutingTable): Promise<PortFailures> {
    this.router.setPorts(table.ports);
    this.names.setTable(table);
    const wanted: WantedListeners = new Map();
    for (const to of table.ports) {
      const { protocol, nodePort } = to;
      if (!nodePort) continue;
      const open = (): Promise<Listener> => this.publish(protocol, { address: '0.0.0.0', port: nodePort }, to);
      wanted.set(`${nodePort} ${protocol} ${formatAddress(to)}`, open);
    }
    const change = this.#lastChange.then(() => this.#nodePorts.reconcile(wanted));
    this.#lastChange = change;
    return change.then((failures) =>
      [...failures].map(([key, error]) => ({ nodePort: Number.parseInt(key, 10), message: errorMessage(error) })),
    );
  }

  async #acceptFromNode(socket: Socket, to: SocketAddress): Promise<void> {
    const inner = await this.router.dial(to, socket.remoteAddress ?? '');
    if (inner) await splice(inner, socket);
    else reset(socket);
  }

  async #publishDatagrams(at: SocketAddress, to: SocketAddress): Promise<Listener> {
    const socket = createSocket(isIPv6(at.address) ? 'udp6' : 'udp4');
    await once(socket.bind(at.port, at.address), 'listening').catch((error: unknown) => {
      socket.close();
      throw explainBindFailure(at.port, error);
    });
    let isOpen = true;
    socket.on('error', logFault).on('message', (payload, { address, port }) => {
      const reply = (answer: Buffer): void => {
        if (isOpen) socket.send(answer, port, address, () => {});
      };
      if (port > 0) this.datagrams.carry({ address: translateClient(address), port }, to, payload, reply);
    });
    return {
      close() {
        isOpen = false;
        socket.close();
      },
    };
  }
}

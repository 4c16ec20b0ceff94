// One pod of the local network: answers the packets that it sends, and publishes its host ports.
import type { Socket } from 'node:net';
import { DNS_PORT } from '../../relay/dns.js';
import type { WantedListeners } from '../../relay/listeners.js';
import type { NamespaceUse, Source } from '../../relay/namespace.js';
import { AttachedPod } from '../../relay/pod.js';
import { reset, splice } from '../../relay/splice.js';
import { DNS_ADDRESS } from '../addresses.js';
import type { LocalPodRules, SocketAddress } from '../protocol.js';
import type { Network } from './network.js';
import { buildDatagram, buildEchoReply, buildReset, type Datagram, parsePacket, type Syn } from './packets.js';
import { formatAddress } from './router.js';

/** Further SYNs are dropped, and the pod's kernel sends them again. */
const MAX_CONNECTING = 512;
const DRAIN_MS = 30_000;

export class LocalPod extends AttachedPod<LocalPodRules> {
  protected readonly use: NamespaceUse = { mode: 'routed', onPacket: (packet) => this.#receive(packet) };
  readonly #network: Network;
  readonly #connecting = new Set<string>();
  /** The sockets in its namespace. Left open, they would keep it alive after the pod. */
  readonly #sockets = new Set<Socket>();

  constructor(uid: string, folder: string, network: Network) {
    super(uid, folder);
    this.#network = network;
  }

  inject(packet: Buffer): void {
    this.namespace?.inject(packet);
  }

  override async connectInwards(address: string, port: number, from?: Source): Promise<Socket> {
    const socket = await super.connectInwards(address, port, from);
    this.#sockets.add(socket);
    return socket.once('close', () => this.#sockets.delete(socket));
  }

  protected applyRules({ podIp, hostPorts }: LocalPodRules): WantedListeners {
    return new Map(
      hostPorts.map(({ protocol, hostIP, hostPort, containerPort }) => {
        const at = { address: hostIP, port: hostPort };
        const to = { address: podIp, port: containerPort };
        return [`${protocol} ${formatAddress(at)} ${containerPort}`, () => this.#network.publish(protocol, at, to)];
      }),
    );
  }

  /** What the pod wrote before it ended is still delivered. */
  protected endConnections(): void {
    for (const socket of this.#sockets) socket.setTimeout(DRAIN_MS, () => socket.destroy());
  }

  #receive(bytes: Buffer): void {
    const packet = parsePacket(bytes);
    if (packet?.kind === 'syn') void this.#answerSyn(packet);
    else if (packet?.kind === 'datagram') this.#carryDatagram(packet);
    else if (packet && this.#network.router.findPod(packet.to)) this.inject(buildEchoReply(packet));
  }

  /** The pod's connect succeeds only once the far end has accepted, so a loop that waits for a port really waits. */
  async #answerSyn(syn: Syn): Promise<void> {
    const { from, to } = syn;
    const key = `${from.port} ${formatAddress(to)}`;
    if (this.#connecting.has(key) || this.#connecting.size >= MAX_CONNECTING) return;
    this.#connecting.add(key);
    const far = isNameServer(to) ? undefined : await this.#network.router.dial(to, from.address);
    const isAccepted = far !== undefined || isNameServer(to);
    // This fails if the pod has given up meanwhile.
    const near = isAccepted ? await this.connectInwards(from.address, from.port, to).catch(() => {}) : undefined;
    this.#connecting.delete(key);

    if (!isAccepted) this.inject(buildReset(syn));
    else if (near && far) await splice(near, far);
    else if (near) this.#network.names.serve(near);
    else if (far) reset(far);
  }

  #carryDatagram({ from, to, payload }: Datagram): void {
    const reply = (answer: Buffer): void => this.inject(buildDatagram(to, from, answer));
    if (isNameServer(to)) void this.#network.names.answer(payload, 'UDP').then((answer) => answer && reply(answer));
    else this.#network.datagrams.carry(from, to, payload, reply);
  }
}

function isNameServer({ address, port }: SocketAddress): boolean {
  return address === DNS_ADDRESS && port === DNS_PORT;
}

// Carries UDP, and remembers each flow so that its replies come from the address that the client sent to.
import { createSocket } from 'node:dgram';
import { isIPv6 } from 'node:net';
import { NODE_ADDRESS } from '../addresses.js';
import type { SocketAddress } from '../protocol.js';
import { buildDatagram } from './packets.js';
import { formatAddress, type Router } from './router.js';

type Send = (payload: Buffer) => void;

interface Flow {
  backend: SocketAddress;
  send: Send;
  /** Sends to the client. */
  reply: Send;
  close(): void;
}

const IDLE_MS = 120_000;
/** Past this many, the one that was used longest ago is forgotten. Each to the outside takes a descriptor. */
const MAX_FLOWS = 1024;
const MAX_EARLY_DATAGRAMS = 256;

export class Datagrams {
  readonly #router: Router;
  /** By the client and the address that it sends to, the most recently used last. */
  readonly #flows = new Map<string, Flow>();
  /** The flows that lead to pods, by the backend and the client. */
  readonly #returning = new Map<string, Flow>();

  constructor(router: Router) {
    this.#router = router;
  }

  /** `reply` is called with whatever comes back. */
  carry(from: SocketAddress, to: SocketAddress, payload: Buffer, reply: Send): void {
    const key = formatKey(from, to);
    const returning = this.#returning.get(key);
    if (returning) return returning.reply(payload);

    const known = this.#flows.get(key);
    const backends = this.#router.listBackends('UDP', to).map(formatAddress);
    if (known && !backends.includes(formatAddress(known.backend))) known.close();
    const flow = this.#flows.get(key) ?? this.#open(from, to, reply);
    if (!flow) return;
    this.#flows.delete(key);
    this.#flows.set(key, flow);
    if (this.#flows.size > MAX_FLOWS) this.#flows.values().next().value?.close();
    flow.send(payload);
  }

  #open(from: SocketAddress, to: SocketAddress, reply: Send): Flow | undefined {
    const [backend] = this.#router.chooseBackends('UDP', to, from.address);
    if (!backend) return undefined;
    // A pod that a Service leads back to itself would otherwise answer past the relay.
    const source = backend.address === from.address ? { ...from, address: NODE_ADDRESS } : from;
    const wayBack = formatKey(backend, source);
    const keepAlive =
      (send: Send): Send =>
      (payload) => {
        idle.refresh();
        send(payload);
      };
    const inject: Send = (payload) =>
      this.#router.findPod(backend.address)?.inject(buildDatagram(source, backend, payload));
    const outside = this.#router.findPod(backend.address) ? undefined : openOutside(backend, keepAlive(reply));
    const flow: Flow = {
      backend,
      send: keepAlive(outside?.send ?? inject),
      reply: keepAlive(reply),
      close: () => {
        clearTimeout(idle);
        outside?.close();
        this.#flows.delete(formatKey(from, to));
        if (this.#returning.get(wayBack) === flow) this.#returning.delete(wayBack);
      },
    };
    const idle = setTimeout(() => flow.close(), IDLE_MS);
    if (!outside) this.#returning.set(wayBack, flow);
    return flow;
  }
}

function formatKey(from: SocketAddress, to: SocketAddress): string {
  return `${formatAddress(from)} ${formatAddress(to)}`;
}

function openOutside({ address, port }: SocketAddress, reply: Send): Pick<Flow, 'send' | 'close'> {
  const socket = createSocket(isIPv6(address) ? 'udp6' : 'udp4').on('error', () => {});
  let early: Buffer[] | undefined = [];
  const send: Send = (payload) => {
    if (!early) socket.send(payload, () => {});
    else if (early.length < MAX_EARLY_DATAGRAMS) early.push(payload);
  };
  socket.on('message', reply).once('connect', () => {
    const waiting = early ?? [];
    early = undefined;
    for (const payload of waiting) send(payload);
  });
  socket.connect(port, address);
  return { send, close: () => socket.close() };
}

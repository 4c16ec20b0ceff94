// One sealed pod: the listeners that its rules call for, and its counters.
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { errorMessage, hasCode } from '../../../errors/errors.js';
import { DNS_PORT } from '../../../relay/dns.js';
import { type Listener, listenOnNode, type WantedListeners } from '../../../relay/listeners.js';
import type { Namespace, NamespaceUse, Source } from '../../../relay/namespace.js';
import { AttachedPod } from '../../../relay/pod.js';
import { formatHostPort } from '../hosts.js';
import type { NetworkRules } from '../rules.js';
import { Connections } from './connections.js';
import { NameServer } from './dns.js';
import { Usage } from './usage.js';

export class SealedNetwork extends AttachedPod<NetworkRules> {
  readonly usage: Usage;
  protected readonly use: NamespaceUse = {
    mode: 'sealed',
    onRefused: (address, port) => this.#noteRefusal(address, port),
  };
  #connections: Connections | undefined;
  #names: NameServer | undefined;

  constructor(uid: string, folder: string, isNew: boolean) {
    super(uid, folder);
    this.usage = new Usage(join(folder, 'usage.json'));
    if (isNew) this.usage.settle();
    else this.usage.load();
  }

  override detach(): void {
    super.detach();
    this.usage.close();
  }

  override async connectInwards(address: string, port: number, from?: Source): Promise<Socket> {
    const target = formatHostPort({ host: address, port });
    // Otherwise a forwarded port would lead out again, with the pod's grants.
    if (this.listeners.has(`outbound ${target}`)) {
      throw Object.assign(new Error(`${target} is a destination of the pod, not its own`), { code: 'ECONNREFUSED' });
    }
    return super.connectInwards(address, port, from);
  }

  protected applyRules(rules: NetworkRules, namespace: Namespace): WantedListeners {
    this.#names = new NameServer(rules.dns, (host) => this.usage.refuse({ kind: 'dns', host }));
    const connections = (this.#connections ??= new Connections(rules, this.usage));
    connections.setRules(rules);

    const wanted: WantedListeners = new Map();
    for (const address of rules.dns.listen) wanted.set(`dns ${address}`, () => this.#serveNames(namespace, address));
    for (const { host, address, port } of rules.destinations) {
      wanted.set(`outbound ${formatHostPort({ host: address, port })}`, async () => {
        const server = await namespace.listen(address, port).catch((error: unknown) => {
          const remedy = hasCode(error, 'EADDRINUSE') ? '; the pod listens on that port itself' : '';
          throw new Error(`cannot serve ${formatHostPort({ host, port })} in the pod: ${errorMessage(error)}${remedy}`);
        });
        return server.on('connection', (socket) => connections.acceptOutbound(socket, address, port));
      });
    }
    for (const port of rules.inbound) {
      const connect = (address: string): Promise<Socket> => this.connectInwards(rules.podIp, port, { address });
      wanted.set(`inbound ${port}`, () =>
        listenOnNode(rules.podIp, port, (socket) => connections.acceptInbound(socket, port, connect)),
      );
    }
    return wanted;
  }

  protected endConnections(): void {
    this.#connections?.close();
    this.#connections = undefined;
  }

  async #serveNames(namespace: Namespace, address: string): Promise<Listener> {
    const socket = await namespace.bind(address, DNS_PORT);
    return socket.on('message', (query, from) => {
      const reply = this.#names?.answer(query);
      // Port 0 can only have been forged.
      if (reply && from.port > 0) socket.send(reply, from.port, from.address, () => {});
    });
  }

  #noteRefusal(address: string, port: number): void {
    // Programs often try their own ports before they listen there.
    if (address === this.rules?.podIp || address === '::1') return;
    const [name] = this.rules?.dns.names.find((entry) => entry[1] === address) ?? [];
    this.usage.refuse({ kind: 'tcp', host: name ?? address, port });
  }
}

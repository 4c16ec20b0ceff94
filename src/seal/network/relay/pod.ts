// One attached pod: keeps its namespace and listeners in step with its rules, and those on disk.
import { once } from 'node:events';
import { mkdirSync, rmSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { errorMessage, hasCode } from '../../../errors/errors.js';
import { publishFile, readIfPresent } from '../../../host/files.js';
import { bootId } from '../../../host/processes.js';
import { delayAfter } from '../../../time/backoff.js';
import { formatHostPort } from '../hosts.js';
import type { InnerAddress } from '../protocol.js';
import type { NetworkRules } from '../rules.js';
import { Connections } from './connections.js';
import { NameServer } from './dns.js';
import { logFault } from './log.js';
import { Namespace } from './namespace.js';
import { Usage } from './usage.js';

/** A later relay, perhaps of a later release, serves the pod again from this. */
interface PodFile {
  version: 1;
  bootId: string;
  namespace: string;
  identity: string;
  rules: NetworkRules;
}

interface Listener {
  close(): unknown;
}

const DNS_PORT = 53;
const RETRY_BACKOFF = { initialMs: 100, maxMs: 30_000 };

export class SealedPod {
  readonly usage: Usage;
  readonly #uid: string;
  readonly #folder: string;
  readonly #listeners = new Map<string, Listener>();
  #saved: PodFile | undefined;
  #namespace: Namespace | undefined;
  #connections: Connections | undefined;
  #names: NameServer | undefined;
  /** Changes are made one at a time. */
  #lastChange: Promise<unknown> = Promise.resolve();
  #retry: NodeJS.Timeout | undefined;
  #isDetached = false;

  constructor(uid: string, folder: string) {
    this.#uid = uid;
    this.#folder = folder;
    this.usage = new Usage(join(folder, 'usage.json'));
    if (mkdirSync(folder, { recursive: true, mode: 0o700 })) this.usage.settle();
    else this.usage.load();
  }

  /** Serves the pod as an earlier relay did. If that cannot be done it stays sealed, and keeps its counters. */
  restore(): void {
    try {
      const saved = JSON.parse(readIfPresent(join(this.#folder, 'rules.json')) ?? 'null') as PodFile | null;
      if (saved?.version !== 1 || saved.bootId !== bootId()) return;
      this.#saved = saved;
      this.#repair(0);
    } catch (error) {
      logFault(`pod ${this.#uid}: cannot read its rules: ${errorMessage(error)}`);
    }
  }

  attach(path: string, rules: NetworkRules): Promise<void> {
    return this.#change(async () => {
      // The same path may name a new namespace by now, and only entering it tells.
      const namespace = await this.#enter(path, rules.podIp);
      const { identity } = namespace;
      const saved: PodFile = { version: 1, bootId: bootId(), namespace: path, identity, rules };
      try {
        publishFile(join(this.#folder, 'rules.json'), JSON.stringify(saved));
      } catch (error) {
        namespace.close();
        throw error;
      }
      const isSame = identity === this.#saved?.identity && rules.podIp === this.#saved.rules.podIp;
      if (!isSame) this.#stopServing();
      if (this.#namespace?.isOpen) namespace.close();
      else this.#namespace = namespace;
      this.#saved = saved;
      await this.#serve(this.#namespace ?? namespace, rules).catch((error: unknown) => {
        this.#repair(1);
        throw error;
      });
    });
  }

  detach(): void {
    rmSync(this.#folder, { recursive: true, force: true });
    this.#isDetached = true;
    this.usage.close();
    this.#stopServing();
  }

  /** For the agent. It is not counted as the pod's traffic. */
  async connect(port: number, at: InnerAddress): Promise<Socket> {
    if (!Number.isInteger(port) || port < 1 || port > 65_535) throw new Error(`${port} is not a port`);
    await this.#lastChange;
    if (at === 'podIP') return this.#connectInwards(this.#saved?.rules.podIp ?? '', port);
    return this.#connectInwards('127.0.0.1', port).catch((error: unknown) =>
      this.#connectInwards('::1', port).catch(() => Promise.reject(error)),
    );
  }

  async #connectInwards(address: string, port: number, from?: string): Promise<Socket> {
    if (!this.#namespace) throw new Error(`pod ${this.#uid} has no network namespace`);
    const target = formatHostPort({ host: address, port });
    // Otherwise a forwarded port would lead out again, with the pod's grants.
    if (this.#listeners.has(`outbound ${target}`)) {
      throw Object.assign(new Error(`${target} is a destination of the pod, not its own`), { code: 'ECONNREFUSED' });
    }
    return this.#namespace.connect(address, port, from);
  }

  #change(work: () => Promise<void>): Promise<void> {
    const change = this.#lastChange
      .then(() => (this.#isDetached ? undefined : work()))
      // What was still being opened when the pod was detached.
      .finally(() => this.#isDetached && this.#stopServing());
    this.#lastChange = change.catch(() => {});
    return change;
  }

  /** Opens whatever is missing, until all is there: a port may be taken for a while, or descriptors short. */
  #repair(failures: number): void {
    const work = async (): Promise<void> => {
      if (!this.#saved) return;
      const { namespace: path, identity, rules } = this.#saved;
      const namespace = this.#namespace?.isOpen ? this.#namespace : await this.#enter(path, rules.podIp, identity);
      this.#namespace = namespace;
      await this.#serve(namespace, rules);
    };
    const attempt = (): void =>
      void this.#change(work).catch((error: unknown) => {
        if (failures === 0) logFault(`pod ${this.#uid}: ${errorMessage(error)}`);
        this.#repair(failures + 1);
      });
    clearTimeout(this.#retry);
    if (failures === 0) attempt();
    else this.#retry = setTimeout(attempt, delayAfter(failures, RETRY_BACKOFF));
  }

  #enter(path: string, podIp: string, identity?: string): Promise<Namespace> {
    const onRefused = (address: string, port: number): void => {
      // Programs often try their own ports before they listen there.
      if (address === podIp || address === '::1') return;
      const [name] = this.#saved?.rules.dns.names.find((entry) => entry[1] === address) ?? [];
      this.usage.refuse({ kind: 'tcp', host: name ?? address, port });
    };
    return Namespace.enter({ path, podIp, identity, onRefused, onLost: () => this.#repair(0) });
  }

  async #serve(namespace: Namespace, rules: NetworkRules): Promise<void> {
    this.#names = new NameServer(rules.dns, (host) => this.usage.refuse({ kind: 'dns', host }));
    this.#connections ??= new Connections(rules, this.usage);
    this.#connections.setRules(rules);
    const wanted = this.#planListeners(namespace, rules, this.#connections);
    for (const [key, listener] of this.#listeners) {
      if (wanted.has(key)) continue;
      listener.close();
      this.#listeners.delete(key);
    }
    const missing = [...wanted].filter(([key]) => !this.#listeners.has(key));
    const results = await Promise.allSettled(
      missing.map(async ([key, open]) => this.#listeners.set(key, await open())),
    );
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  #planListeners(
    namespace: Namespace,
    rules: NetworkRules,
    connections: Connections,
  ): Map<string, () => Promise<Listener>> {
    const wanted = new Map<string, () => Promise<Listener>>();
    for (const address of rules.dns.listen) {
      wanted.set(`dns ${address}`, async () => {
        const socket = await namespace.bind(address, DNS_PORT);
        return socket.on('message', (query, from) => {
          const reply = this.#names?.answer(query);
          // Port 0 can only have been forged.
          if (reply && from.port > 0) socket.send(reply, from.port, from.address, () => {});
        });
      });
    }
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
      wanted.set(`inbound ${port}`, async () => {
        const server = createServer({ allowHalfOpen: true }, (socket) =>
          connections.acceptInbound(socket, port, (from) => this.#connectInwards(rules.podIp, port, from)),
        );
        await once(server.listen({ host: rules.podIp, port, backlog: 4096 }), 'listening').catch((error: unknown) => {
          const message = `cannot open the pod's port ${port} on the node: ${errorMessage(error)}`;
          throw Object.assign(new Error(message), { code: (error as NodeJS.ErrnoException).code });
        });
        return server.on('error', logFault);
      });
    }
    return wanted;
  }

  #stopServing(): void {
    clearTimeout(this.#retry);
    for (const listener of this.#listeners.values()) listener.close();
    this.#listeners.clear();
    this.#connections?.close();
    this.#namespace?.close();
    this.#connections = this.#namespace = undefined;
  }
}

// One attached pod: keeps its namespace and listeners in step with its rules, and those on disk.
import { rmSync } from 'node:fs';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { errorMessage } from '../errors/errors.js';
import { publishFile, readIfPresent } from '../host/files.js';
import { bootId } from '../host/processes.js';
import { delayAfter } from '../time/backoff.js';
import { Listeners, type WantedListeners } from './listeners.js';
import { logFault } from './log.js';
import { Namespace, type NamespaceUse, type Source } from './namespace.js';
import type { InnerAddress } from './protocol.js';

/** Plain JSON. Each kind of relay adds its own. */
export interface PodRules {
  podIp: string;
}

/** A later relay, perhaps of a later release, serves the pod again from this. */
interface PodFile<Rules> {
  version: 1;
  bootId: string;
  namespace: string;
  identity: string;
  rules: Rules;
}

const RETRY_BACKOFF = { initialMs: 100, maxMs: 30_000 };

export abstract class AttachedPod<Rules extends PodRules> {
  protected readonly listeners = new Listeners();
  readonly #uid: string;
  readonly #folder: string;
  #saved: PodFile<Rules> | undefined;
  #namespace: Namespace | undefined;
  /** Changes are made one at a time. */
  #lastChange: Promise<unknown> = Promise.resolve();
  #retry: NodeJS.Timeout | undefined;
  #isDetached = false;

  constructor(uid: string, folder: string) {
    this.#uid = uid;
    this.#folder = folder;
  }

  protected abstract readonly use: NamespaceUse;
  /** Puts new or repeated rules into force, and says which listeners they need. */
  protected abstract applyRules(rules: Rules, namespace: Namespace): WantedListeners;
  /** The pod's namespace is being left. */
  protected abstract endConnections(): void;

  get rules(): Rules | undefined {
    return this.#saved?.rules;
  }

  protected get namespace(): Namespace | undefined {
    return this.#namespace;
  }

  /** Serves the pod as an earlier relay did. If that cannot be done, the pod stays attached and has no network. */
  restore(): void {
    try {
      const saved = JSON.parse(readIfPresent(join(this.#folder, 'rules.json')) ?? 'null') as PodFile<Rules> | null;
      if (saved?.version !== 1 || saved.bootId !== bootId()) return;
      this.#saved = saved;
      this.#repair(0);
    } catch (error) {
      logFault(`pod ${this.#uid}: cannot read its rules: ${errorMessage(error)}`);
    }
  }

  attach(path: string, rules: Rules): Promise<void> {
    return this.#change(async () => {
      // The same path may name a new namespace by now, and only entering it tells.
      const namespace = await this.#enter(path, rules.podIp);
      const { identity } = namespace;
      const saved: PodFile<Rules> = { version: 1, bootId: bootId(), namespace: path, identity, rules };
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
    this.#stopServing();
  }

  /** For the agent. */
  async connect(port: number, at: InnerAddress): Promise<Socket> {
    if (!Number.isInteger(port) || port < 1 || port > 65_535) throw new Error(`${port} is not a port`);
    await this.#lastChange;
    if (at === 'podIP') return this.connectInwards(this.#saved?.rules.podIp ?? '', port);
    return this.connectInwards('127.0.0.1', port).catch((error: unknown) =>
      this.connectInwards('::1', port).catch(() => Promise.reject(error)),
    );
  }

  async connectInwards(address: string, port: number, from?: Source): Promise<Socket> {
    if (!this.#namespace) throw new Error(`pod ${this.#uid} has no network namespace`);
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
    return Namespace.enter({ path, podIp, identity, use: this.use, onLost: () => this.#repair(0) });
  }

  async #serve(namespace: Namespace, rules: Rules): Promise<void> {
    const failures = await this.listeners.reconcile(this.applyRules(rules, namespace));
    for (const error of failures.values()) throw error;
  }

  #stopServing(): void {
    clearTimeout(this.#retry);
    this.listeners.close();
    this.endConnections();
    this.#namespace?.close();
    this.#namespace = undefined;
  }
}

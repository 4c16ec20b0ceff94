// A pod's counters, kept on disk so that a killed relay loses at most a second of them, and says so.
import { rmSync } from 'node:fs';
import { rethrowIfExhausted } from '../../../errors/exhaustion.js';
import { publishFile, readIfPresent } from '../../../host/files.js';
import { bootId } from '../../../host/processes.js';
import { printable } from '../../../log/printable.js';
import type { ByteCounter } from '../../../relay/splice.js';
import { formatHostPort, type HostPort } from '../hosts.js';
import { LIMITS } from '../limits.js';
import type { NetworkUsage, Refusal, Traffic } from '../protocol.js';

/** Counts for one destination or client. Count bytes before passing them on. */
export interface Meter extends ByteCounter {
  connected: () => void;
  failed: (cause: string) => void;
}

interface UsageFile {
  version: 1;
  /** The file is not flushed, so after a restart of the machine it may be an older one. */
  bootId: string;
  /** Whether more may have been counted since it was written. */
  isCounting: boolean;
  usage: NetworkUsage;
}

const SAVE_EVERY_MS = 1000;
const MAX_HOST_CHARACTERS = 260;

export class Usage {
  readonly #file: string;
  readonly #traffic = { outbound: new Map<string, Traffic>(), inbound: new Map<string, Traffic>() };
  readonly #refused = new Map<string, Refusal>();
  #refusedUnlisted = 0;
  #incomplete = false;
  #hasChanged = false;
  #isClosed = false;
  /** Runs while the file says `isCounting`. */
  #timer: NodeJS.Timeout | undefined;

  constructor(file: string) {
    this.#file = file;
  }

  /** Continues from what an earlier relay saved. */
  load(): void {
    this.#incomplete = true;
    try {
      const saved = JSON.parse(readIfPresent(this.#file) ?? '') as UsageFile;
      for (const direction of ['outbound', 'inbound'] as const) {
        for (const traffic of saved.usage[direction]) this.#traffic[direction].set(formatHostPort(traffic), traffic);
      }
      for (const refusal of saved.usage.refused) this.#refused.set(identify(refusal), refusal);
      this.#refusedUnlisted = saved.usage.refusedUnlisted;
      this.#incomplete = saved.usage.incomplete || saved.isCounting || saved.bootId !== bootId();
    } catch (error) {
      rethrowIfExhausted(error);
    }
  }

  read(): NetworkUsage {
    return {
      outbound: [...this.#traffic.outbound.values()],
      inbound: [...this.#traffic.inbound.values()],
      refused: [...this.#refused.values()],
      refusedUnlisted: this.#refusedUnlisted,
      incomplete: this.#incomplete,
    };
  }

  /** A new destination is saved before its first byte passes, so that no kill can hide with whom the pod spoke. */
  meter(direction: 'outbound' | 'inbound', { host, port }: Required<HostPort>): Meter {
    const known = this.#traffic[direction];
    const isUnlisted = direction === 'inbound' && known.size >= LIMITS.clients;
    const peer = { host: isUnlisted && !known.has(formatHostPort({ host, port })) ? 'others' : host, port };
    const key = formatHostPort(peer);
    const traffic = known.get(key) ?? { ...peer, connections: 0, bytesSent: 0, bytesReceived: 0 };
    if (!known.has(key)) {
      known.set(key, traffic);
      if (this.#timer) this.#save(true);
      this.#noteChange();
    }
    const add = (field: 'connections' | 'bytesSent' | 'bytesReceived', amount: number): void => {
      traffic[field] += amount;
      this.#noteChange();
    };
    return {
      connected: () => add('connections', 1),
      sent: (bytes) => add('bytesSent', bytes),
      received: (bytes) => add('bytesReceived', bytes),
      failed: (cause) => {
        traffic.lastError = cause;
        this.#noteChange();
      },
    };
  }

  refuse(what: Omit<Refusal, 'count'>): void {
    const refusal = { ...what, host: printable(what.host.slice(0, MAX_HOST_CHARACTERS)), count: 1 };
    const key = identify(refusal);
    const known = this.#refused.get(key);
    if (known) known.count++;
    // There are few limits, and a flood of names must not hide that one was hit.
    else if (this.#refused.size < LIMITS.refusals || what.kind === 'limit') this.#refused.set(key, refusal);
    else this.#refusedUnlisted++;
    this.#noteChange();
  }

  /** Saves the counters as whole. They stay so until something more is counted. */
  settle(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
    this.#save(false);
  }

  close(): void {
    clearInterval(this.#timer);
    this.#isClosed = true;
  }

  #noteChange(): void {
    this.#hasChanged = true;
    if (this.#timer || this.#isClosed) return;
    this.#save(true);
    this.#timer = setInterval(() => {
      if (this.#hasChanged) this.#save(true);
      else this.settle();
      this.#hasChanged = false;
    }, SAVE_EVERY_MS);
  }

  #save(isCounting: boolean): void {
    if (this.#isClosed) return;
    const content: UsageFile = { version: 1, bootId: bootId(), isCounting, usage: this.read() };
    try {
      publishFile(this.#file, JSON.stringify(content));
    } catch {
      // The old file may claim to be whole, and none is read as incomplete. Removing needs no room or descriptor.
      rmSync(this.#file, { force: true });
    }
  }
}

function identify({ kind, host, port, reason }: Refusal): string {
  return JSON.stringify([kind, host, port, reason]);
}

// Pods on the node's network share one address, so whoever answers at a pod's port may be someone else.

import type { Socket } from 'node:net';
import { withCause } from '../../errors/causes.js';
import { hasCode } from '../../errors/errors.js';
import { listProcesses, selectProcessTree } from '../../host/processes.js';
import { type Descriptor, findDescriptor, isStillOpen, listTcpSockets, selectListeners } from '../../host/sockets.js';
import type { Pod } from '../../kube/types.js';
import { hostAndPort } from '../../net/address.js';
import type { Runtime } from '../../runtime/contract.js';
import { sleep } from '../../time/timers.js';
import { dialTcp, type PodPorts } from './target.js';

type PodProcesses = Pick<Runtime, 'listSandboxes' | 'listContainers' | 'listRootPids'>;

interface Holder extends Descriptor {
  pod: { uid: string; namespace: string; name: string };
}

interface OwnedSocket {
  inode: number;
  /** The pod that has it open, if any is known to. */
  holder?: Holder;
  /** The processes of the pod that asked could not all be examined. */
  mayBeOwn?: boolean;
  /** How many lookups in a row have found it in no pod. */
  misses?: number;
}

/** How long a port's one listener is trusted to have no company. Another can join it only with SO_REUSEPORT. */
const TRUST_MS = 60_000;
/** One search can miss a socket that a server is just handing to a child, or moving to another descriptor. */
const SEARCHES = 2;
/** The kernel deals connections out at random among listeners that share a port. */
const SHARED_PORT_DIALS = 20;
/** How long to wait, time after time, for a connection to be accepted. */
const ACCEPT_WAITS_MS = [1, 5, 20, 50];

/** Knows which pod listens on each port of the node's address. Once that is known, a probe costs one `readlink`. */
export class NodePorts {
  readonly #runtime: PodProcesses;
  /** By address and port, the oldest first. */
  readonly #known = new Map<string, { listeners: OwnedSocket[]; at: number; isTrusted: boolean }>();

  constructor(runtime: PodProcesses) {
    this.#runtime = runtime;
  }

  for(pod: Pod, ip: string): PodPorts {
    const closedPorts = new Set<number>();
    return {
      dial: async (port, signal) => {
        try {
          return await this.#dial(pod, ip, port, closedPorts.delete(port), signal);
        } catch (error) {
          if (error instanceof Error && hasCode(error.cause, 'ECONNREFUSED')) closedPorts.add(port);
          throw error;
        }
      },
      distrust: (port) => {
        const known = this.#known.get(hostAndPort(ip, port));
        if (known) known.isTrusted = false;
      },
    };
  }

  /** Says who keeps the pod from listening on a port, if anyone does. */
  async findConflict(pod: Pod, ip: string, port: number): Promise<string | undefined> {
    return describeConflict(pod, port, await this.#findListeners(pod, ip, port));
  }

  /**
   * Connects to a pod's own listener. Fails, naming the holder, if the port is another's. It looks before it connects,
   * since a listener may close as it accepts; but a port that `wasClosed` is likely to be so still, and looking is costly.
   */
  async #dial(pod: Pod, ip: string, port: number, wasClosed: boolean, signal: AbortSignal): Promise<Socket> {
    const refuse = (cause: string): Error => new Error(`dial tcp ${hostAndPort(ip, port)}: ${cause}`);
    const look = async (): Promise<OwnedSocket[]> => {
      const listeners = await this.#findListeners(pod, ip, port);
      const conflict = describeConflict(pod, port, listeners);
      if (conflict) throw withCause(refuse(conflict), 'port-taken');
      return listeners;
    };
    for (let dials = 0; dials < SHARED_PORT_DIALS; dials++) {
      const before = wasClosed ? [] : await look();
      const socket = await dialTcp(ip, port, signal);
      try {
        const listeners = before.length > 0 ? before : await look();
        if (listeners.length > 0 && listeners.every((listener) => belongsToPod(pod, listener))) return socket;
        // The port is shared, or its listener has closed, or a NAT rule took the connection elsewhere.
        const isOwn = await this.#wasAcceptedBy(pod, port, socket);
        if (isOwn ?? (listeners.length > 0 || pod.spec.hostNetwork)) return socket;
        if (listeners.length === 0) throw refuse('the pod does not listen on this port');
      } catch (error) {
        socket.destroy();
        throw error;
      }
      socket.destroy();
    }
    throw refuse('others listen on this port too, and the pod accepted none of the connections');
  }

  async #findListeners(pod: Pod, ip: string, port: number): Promise<OwnedSocket[]> {
    const address = hostAndPort(ip, port);
    const now = performance.now();
    const { listeners: before = [], at = 0, isTrusted } = this.#known.get(address) ?? {};
    const held = before.filter(({ holder, inode }) => holder && isStillOpen(holder, inode));
    const isSoleHolder = before.length === 1 && held[0]?.holder?.pod.uid === pod.metadata.uid;
    if (isSoleHolder && isTrusted && now - at < TRUST_MS) return held;

    let listeners: OwnedSocket[] = [];
    for (const { inode } of selectListeners(await listTcpSockets(port), ip)) {
      const isSame = (other: OwnedSocket): boolean => other.inode === inode;
      const misses = before.find(isSame)?.misses ?? 0;
      const isInNoPod = misses >= SEARCHES;
      const listener =
        held.find(isSame) ??
        (isInNoPod && pod.spec.hostNetwork ? { inode } : await this.#findHolder(pod, inode, !isInNoPod));
      listeners.push({ ...listener, misses: listener.holder ? 0 : misses + 1 });
    }
    // A listener that closed during the search was found nowhere, and is no outsider's.
    if (listeners.some((listener) => !listener.holder && !belongsToPod(pod, listener))) {
      const open = new Set((await listTcpSockets(port)).map(({ inode }) => inode));
      listeners = listeners.filter(({ inode }) => open.has(inode));
    }
    this.#known.delete(address);
    if (listeners.length > 0) this.#known.set(address, { listeners, at: now, isTrusted: true });
    for (const [oldest, entry] of this.#known) {
      if (now - entry.at < 10 * TRUST_MS) break;
      this.#known.delete(oldest);
    }
    return listeners;
  }

  /**
   * False also if it stays in a listener's queue, which may be anyone's. Undefined if it reaches no queue, as when a
   * server puts off accepting until it has a request.
   */
  async #wasAcceptedBy(pod: Pod, port: number, { localPort }: Socket): Promise<boolean | undefined> {
    let isQueued = false;
    for (const ms of ACCEPT_WAITS_MS) {
      await sleep(ms);
      const ends = (await listTcpSockets(port)).filter(({ remotePort }) => remotePort === localPort);
      const accepted = ends.find(({ inode }) => inode);
      isQueued ||= ends.some(({ isEstablished }) => isEstablished);
      if (!accepted) continue;
      for (let searches = 0; searches < SEARCHES; searches++) {
        const { holder, mayBeOwn } = await this.#findHolder(pod, accepted.inode, false);
        if (holder || mayBeOwn) return true;
      }
      return false;
    }
    return isQueued ? false : undefined;
  }

  /** Looks in the pod's first processes, then in the rest of it, and then, if `searchesAll`, in the other pods. */
  async #findHolder(pod: Pod, inode: number, searchesAll: boolean): Promise<OwnedSocket> {
    const { uid, namespace, name } = pod.metadata;
    const roots = await this.#runtime.listRootPids(uid);
    const inRoots = findDescriptor(roots, inode);
    if (typeof inRoots === 'object') return { inode, holder: { ...inRoots, pod: { uid, namespace, name } } };

    const processes = listProcesses();
    const searchTree = (tops: number[]): ReturnType<typeof findDescriptor> => {
      const pids = selectProcessTree(processes, ({ pid }) => tops.includes(pid)).map(({ pid }) => pid);
      return findDescriptor(pids, inode);
    };
    const own = searchTree(roots);
    if (typeof own === 'object') return { inode, holder: { ...own, pod: { uid, namespace, name } } };
    for (const other of searchesAll ? await this.#runtime.listSandboxes() : []) {
      if (!other.ready || other.ips.length > 0 || other.pod.uid === uid) continue;
      const found = searchTree(await this.#runtime.listRootPids(other.pod.uid));
      if (typeof found === 'object') return { inode, holder: { ...found, pod: other.pod } };
    }
    const isUnseen =
      roots.length === 0 && (await this.#runtime.listContainers(uid)).some(({ state }) => state.is === 'running');
    return { inode, mayBeOwn: own === 'hidden' || isUnseen };
  }
}

/** A pod that asked for the node's network may, as under kubelet, probe one of the machine's own services. */
function belongsToPod({ metadata, spec }: Pod, { holder, mayBeOwn }: OwnedSocket): boolean {
  return holder ? holder.pod.uid === metadata.uid : spec.hostNetwork === true || mayBeOwn === true;
}

function describeConflict(pod: Pod, port: number, listeners: OwnedSocket[]): string | undefined {
  if (listeners.length === 0 || listeners.some((listener) => belongsToPod(pod, listener))) return undefined;
  const other = listeners.find(({ holder }) => holder)?.holder?.pod;
  const holder = other ? `pod ${other.namespace}/${other.name}` : 'a process outside the pod';
  return `port ${port} is held by ${holder}, which shares the node's network; stop that, or use another port`;
}

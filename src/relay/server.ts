// A relay's process: holds the attached pods, and answers the agent on the control socket.
import { once } from 'node:events';
import { chmodSync, existsSync, mkdirSync, rmSync, writeSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { setDefaultHighWaterMark } from 'node:stream';
import { errorMessage } from '../errors/errors.js';
import { tryLock } from '../host/locks.js';
import { shortSocketPath } from '../host/socket-path.js';
import { logFault } from './log.js';
import type { AttachedPod, PodRules } from './pod.js';
import {
  listAttachedPods,
  PROTOCOL_VERSION,
  type Reply,
  type Request,
  readMessage,
  relayFiles,
  writeMessage,
} from './protocol.js';
import { splice } from './splice.js';

/** What sets one kind of relay apart. */
export interface RelayKind<Pod, Query> {
  /** `folder` is the pod's own. Unless `isNew`, it holds what an earlier relay left. */
  createPod(uid: string, folder: string, isNew: boolean): Pod;
  answer(query: Query): unknown;
}

/** With no pods for this long the relay ends, which frees its memory and lets an upgrade take effect. */
const IDLE_MS = 60_000;

/** Makes this process the relay of the folder in its first argument. It exits if that folder has one already. */
export async function runRelay<Pod extends AttachedPod<PodRules>, Query>(
  open: (folder: string, pods: ReadonlyMap<string, Pod>) => RelayKind<Pod, Query>,
): Promise<void> {
  const [folder] = process.argv.slice(2);
  if (!folder) throw new Error('a relay takes its folder as its argument');
  if (!(await tryLock(relayFiles.lock(folder)))) process.exit(0);

  // Above one read, so that a stream does not pause after each.
  setDefaultHighWaterMark(false, 128 << 10);
  const pods = new Map<string, Pod>();
  await new RelayServer(folder, pods, open(folder, pods)).listen();

  // Whatever one pod's bytes provoke must not cut the connections of all the others.
  process.on('uncaughtException', logFault);
  process.on('SIGTERM', () => process.exit(0));
  process.on('SIGINT', () => process.exit(0));
  // Without a listener, this would open the inspector on the node's loopback.
  process.on('SIGUSR1', () => {});
  try {
    writeSync(1, 'listening\n');
  } catch {
    // The agent that started this relay has gone.
  }
}

class RelayServer<Pod extends AttachedPod<PodRules>, Query> {
  readonly #folder: string;
  readonly #kind: RelayKind<Pod, Query>;
  readonly #pods: Map<string, Pod>;
  readonly #idle = setInterval(() => {
    // Once its folder has been deleted, no agent can find this relay to stop it.
    if (this.#pods.size === 0 || !existsSync(this.#folder)) process.exit(0);
  }, IDLE_MS);

  constructor(folder: string, pods: Map<string, Pod>, kind: RelayKind<Pod, Query>) {
    this.#folder = folder;
    this.#pods = pods;
    this.#kind = kind;
  }

  /** Also serves the pods of the relay before it again. */
  async listen(): Promise<void> {
    for (const podUid of listAttachedPods(this.#folder)) this.#add(podUid).restore();
    const file = relayFiles.socket(this.#folder);
    rmSync(file, { force: true });
    const server = createServer({ allowHalfOpen: true }, (socket) => void this.#serve(socket.on('error', () => {})));
    await once(server.listen(shortSocketPath(file).path), 'listening');
    server.on('error', logFault);
    chmodSync(file, 0o600);
  }

  async #serve(socket: Socket): Promise<void> {
    const reply = (fields?: Partial<Reply>): void =>
      writeMessage(socket, { version: PROTOCOL_VERSION, pid: process.pid, ...fields });
    try {
      const request = await readMessage<Request<PodRules, Query> & { version: number }>(socket);
      if (request?.type === 'connect' && request.version === PROTOCOL_VERSION) {
        const inner = await this.#find(request.podUid).connect(request.port, request.at);
        reply();
        return await splice(inner, socket);
      }
      if (request) reply({ result: await this.#perform(request) });
      if (request?.type === 'watch') socket.allowHalfOpen = false;
      else socket.end();
    } catch (error) {
      reply({ error: { message: errorMessage(error), code: (error as NodeJS.ErrnoException).code } });
      socket.end();
    }
    socket.resume();
  }

  async #perform(request: Request<PodRules, Query> & { version: number }): Promise<unknown> {
    if (request.type === 'watch') return undefined;
    if (request.type === 'stop') process.exit(0);
    if (request.version !== PROTOCOL_VERSION) {
      throw new Error(`the relay speaks protocol ${PROTOCOL_VERSION}, and the request is of ${request.version}`);
    }
    this.#idle.refresh();
    switch (request.type) {
      case 'attach':
        return (this.#pods.get(request.podUid) ?? this.#add(request.podUid)).attach(request.namespace, request.rules);
      case 'detach':
        this.#pods.get(request.podUid)?.detach();
        return void this.#pods.delete(request.podUid);
      case 'query':
        return this.#kind.answer(request.query);
      default:
        throw new Error('the relay has no such request');
    }
  }

  #add(podUid: string): Pod {
    if (!/^\w[\w.-]{0,200}$/.test(podUid)) throw new Error(`${JSON.stringify(podUid)} is not a pod's UID`);
    const folder = relayFiles.pod(this.#folder, podUid);
    const isNew = mkdirSync(folder, { recursive: true, mode: 0o700 }) !== undefined;
    const pod = this.#kind.createPod(podUid, folder, isNew);
    this.#pods.set(podUid, pod);
    return pod;
  }

  #find(podUid: string): Pod {
    const pod = this.#pods.get(podUid);
    if (!pod) throw new Error(`pod ${podUid} is not attached to the relay`);
    return pod;
  }
}

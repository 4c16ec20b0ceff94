// Holds the attached pods, and answers the agent on the control socket.
import { once } from 'node:events';
import { chmodSync, rmSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { errorMessage } from '../../../errors/errors.js';
import { shortSocketPath } from '../../../host/socket-path.js';
import {
  listAttachedPods,
  PROTOCOL_VERSION,
  type Reply,
  type Request,
  readMessage,
  relayFiles,
  writeMessage,
} from '../protocol.js';
import { logFault } from './log.js';
import { SealedPod } from './pod.js';
import { splice } from './splice.js';

/** With no pods for this long the relay ends, which frees its memory and lets an upgrade take effect. */
const IDLE_MS = 60_000;

export class Relay {
  readonly #folder: string;
  readonly #exit: () => void;
  readonly #pods = new Map<string, SealedPod>();
  readonly #idle = setTimeout(() => this.#pods.size === 0 && this.stop(), IDLE_MS);

  constructor(folder: string, exit: () => void) {
    this.#folder = folder;
    this.#exit = exit;
  }

  /** Also serves the pods of the relay before it again. The caller holds the folder's lock. */
  async listen(): Promise<void> {
    for (const podUid of listAttachedPods(this.#folder)) this.#add(podUid).restore();
    const file = relayFiles.socket(this.#folder);
    rmSync(file, { force: true });
    const server = createServer({ allowHalfOpen: true }, (socket) => void this.#serve(socket.on('error', () => {})));
    await once(server.listen(shortSocketPath(file).path), 'listening');
    server.on('error', logFault);
    chmodSync(file, 0o600);
  }

  /** Ends the relay with every counter saved. The next one serves the same pods. */
  stop(): void {
    for (const pod of this.#pods.values()) pod.usage.settle();
    this.#exit();
  }

  async #serve(socket: Socket): Promise<void> {
    const reply = (fields?: Partial<Reply>): void =>
      writeMessage(socket, { version: PROTOCOL_VERSION, pid: process.pid, ...fields });
    try {
      const request = await readMessage<Request & { version: number }>(socket);
      if (request?.type === 'connect' && request.version === PROTOCOL_VERSION) {
        const inner = await this.#find(request.podUid).connect(request.port, request.at);
        reply();
        return await splice(inner, socket);
      }
      if (request) reply(await this.#perform(request));
      if (request?.type === 'watch') socket.allowHalfOpen = false;
      else socket.end();
    } catch (error) {
      reply({ error: { message: errorMessage(error), code: (error as NodeJS.ErrnoException).code } });
      socket.end();
    }
    socket.resume();
  }

  async #perform(request: Request & { version: number }): Promise<Partial<Reply>> {
    if (request.type === 'watch') return {};
    if (request.type === 'stop') {
      this.stop();
      return {};
    }
    if (request.version !== PROTOCOL_VERSION) {
      throw new Error(`the relay speaks protocol ${PROTOCOL_VERSION}, and the request is of ${request.version}`);
    }
    const { podUid } = request;
    switch (request.type) {
      case 'attach':
        await (this.#pods.get(podUid) ?? this.#add(podUid)).attach(request.namespace, request.rules);
        return {};
      case 'usage':
        return { usage: this.#pods.get(podUid)?.usage.read() };
      case 'detach':
        this.#pods.get(podUid)?.detach();
        this.#pods.delete(podUid);
        this.#idle.refresh();
        return {};
      default:
        throw new Error('the relay has no such request');
    }
  }

  #add(podUid: string): SealedPod {
    if (!/^\w[\w.-]{0,200}$/.test(podUid)) throw new Error(`${JSON.stringify(podUid)} is not a pod's UID`);
    const pod = new SealedPod(podUid, relayFiles.pod(this.#folder, podUid));
    this.#pods.set(podUid, pod);
    return pod;
  }

  #find(podUid: string): SealedPod {
    const pod = this.#pods.get(podUid);
    if (!pod) throw new Error(`pod ${podUid} is not attached to the relay`);
    return pod;
  }
}

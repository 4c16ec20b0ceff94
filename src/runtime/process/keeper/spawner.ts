import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { errorMessage } from '../../../errors/errors.js';
import { spawn } from '../../../host/children.js';
import { nativeProgram } from '../../../host/package.js';
import { RuntimeError } from '../../contract.js';
import { connectTo, type Directive, encodeFrame, encodeSpec } from './wire.js';

/** Enough for a pod of one container. They are made up again once a start has had the processor to itself. */
const SPARES = 2;
const REFILL_AFTER_MS = 30;

/**
 * The small process that forks keepers and holders, so that the agent never forks on a pod's way. It forks on being
 * connected to, so a spare connection is a process that is ready. It is restarted on demand.
 */
export class Spawner {
  readonly #folder: string;
  readonly #cgroupFiles: string[];
  readonly #spares = new Set<Socket>();
  #refill: NodeJS.Timeout | undefined;
  #child: ChildProcess | undefined;
  #listening: Promise<void> | undefined;

  /** `cgroupFiles` are the `cgroup.procs` of where it, and so every keeper, is to live. */
  constructor(folder: string, cgroupFiles: string[]) {
    this.#folder = folder;
    this.#cgroupFiles = cgroupFiles;
  }

  /** Returns the connection on which the new process will report. */
  async request(type: number, directives: Directive[]): Promise<Socket> {
    const request = encodeFrame(type, encodeSpec(directives));
    try {
      await (this.#listening ??= this.#start());
    } catch (error) {
      this.#listening = undefined;
      throw new RuntimeError('Unavailable', `cannot start the keepers' spawner: ${errorMessage(error)}`, {
        cause: error,
      });
    }
    clearTimeout(this.#refill);
    this.#refill = setTimeout(() => this.#makeSpares(), REFILL_AFTER_MS).unref();
    const [socket = this.#connect()] = this.#spares;
    this.#spares.delete(socket);
    socket.write(request);
    return socket;
  }

  async close(): Promise<void> {
    const child = this.#child;
    clearTimeout(this.#refill);
    const ends = [...this.#spares].map((spare) => new Promise((resolve) => spare.once('close', resolve).end()));
    if (child?.kill('SIGKILL')) ends.push(once(child, 'exit'));
    await Promise.all(ends);
  }

  #connect(): Socket {
    return connectTo(join(this.#folder, 'spawner'));
  }

  #makeSpares(): void {
    try {
      while (this.#child && this.#spares.size < SPARES) {
        const spare = this.#connect();
        // Before its request, whatever a spare says is that it has failed.
        const discard = (): unknown => this.#spares.delete(spare) && spare.destroy();
        this.#spares.add(spare.once('data', discard).once('error', discard).once('close', discard));
      }
    } catch {
      // With none to spare, the next request connects for itself.
    }
  }

  async #start(): Promise<void> {
    const child = spawn(nativeProgram('keeper'), ['spawn', ...this.#cgroupFiles], {
      cwd: this.#folder,
      env: { PATH: process.env.PATH },
      detached: true,
    });
    await once(child, 'spawn');
    this.#child = child.once('exit', () => {
      this.#child = this.#listening = undefined;
    });
    const [complaint] = await Promise.all([text(child.stderr), text(child.stdout)]);
    if (complaint) throw new Error(complaint.trim());
  }
}

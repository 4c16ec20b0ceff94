import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { messageOf } from '../../../errors/errors.js';
import { nativeProgram } from '../../../host/package.js';
import { RuntimeError } from '../../contract.js';
import { type Directive, encodeFrame, encodeSpec, sendRequest } from './wire.js';

/** The small process that forks keepers and holders, so that the agent never forks on a pod's way. Restarted on demand. */
export class Spawner {
  readonly #folder: string;
  readonly #cgroupFiles: string[];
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
      throw new RuntimeError('Unavailable', `cannot start the keepers' spawner: ${messageOf(error)}`, { cause: error });
    }
    return sendRequest(join(this.#folder, 'spawner'), request);
  }

  async close(): Promise<void> {
    const child = this.#child;
    if (!child?.kill('SIGKILL')) return;
    await once(child, 'exit');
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

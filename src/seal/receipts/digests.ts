import { Worker } from 'node:worker_threads';
import { packageFile } from '../../host/package.js';
import type { Reply } from './digest-thread.js';
import type { FileDigest } from './statement.js';

const IDLE_MS = 10_000;

interface Call {
  resolve(files: FileDigest[]): void;
  reject(error: unknown): void;
}

/** Hashes files in a thread that lives only while there is work. Digests are kept in `folder` until their files change. */
export class FileDigests {
  readonly #folder: string;
  readonly #calls = new Map<number, Call>();
  #thread?: Worker;
  #idle?: NodeJS.Timeout;
  #lastId = 0;

  constructor(folder: string) {
    this.#folder = folder;
  }

  /**
   * The digests of the files `names` beneath `root`, in their order. Those that changed at `sinceMs` or later are marked
   * `changed`, and those that cannot be read have an `error`. It rejects only for what a repeat may mend.
   */
  async digest(root: string, names: string[], sinceMs?: number): Promise<FileDigest[]> {
    if (names.length === 0) return [];
    clearTimeout(this.#idle);
    const thread = (this.#thread ??= this.#start());
    const id = ++this.#lastId;
    thread.ref();
    thread.postMessage({ id, root, names, sinceMs });
    return new Promise((resolve, reject) => this.#calls.set(id, { resolve, reject }));
  }

  /** Calls under way reject. */
  async close(): Promise<void> {
    await this.#stop(new Error('hashing was stopped'));
  }

  #start(): Worker {
    const thread = new Worker(packageFile('dist/receipt-digests.js'), { workerData: this.#folder, execArgv: [] });
    thread.on('error', (error) => {
      if (this.#thread === thread) void this.#stop(error);
    });
    return thread.on('message', (reply: Reply) => {
      const call = this.#calls.get(reply.id);
      if (!call) return;
      this.#calls.delete(reply.id);
      if ('files' in reply) call.resolve(reply.files);
      else call.reject(Object.assign(new Error(reply.message), { code: reply.code }));
      if (this.#calls.size > 0) return;
      thread.unref();
      this.#idle = setTimeout(() => void this.close(), IDLE_MS).unref();
    });
  }

  async #stop(reason: Error): Promise<void> {
    const thread = this.#thread;
    this.#thread = undefined;
    clearTimeout(this.#idle);
    for (const call of this.#calls.values()) call.reject(reason);
    this.#calls.clear();
    await thread?.terminate();
  }
}

import { RegistryError } from './faults.js';

const MIN_BYTES_PER_SECOND = 1024;
/** Long enough that a download which stalls and resumes is not taken for a slow one. */
const WINDOW_IN_STALL_TIMEOUTS = 10;

/** Ends a download that is never silent and yet would never finish. One serves all the attempts at a download. */
export class DownloadRate {
  #since = performance.now();
  #bytes = 0;
  #isTooSlow = false;

  /** Once this is so, another attempt is of no use. */
  get isTooSlow(): boolean {
    return this.#isTooSlow;
  }

  /** Leaves out time for which the server was not to blame. */
  exclude(ms: number): void {
    this.#since += ms;
  }

  /** Counts bytes that arrived, and throws if a whole window has brought too few. */
  count(bytes: number, host: string, stallMs: number): void {
    this.#bytes += bytes;
    const ms = performance.now() - this.#since;
    if (ms < stallMs * WINDOW_IN_STALL_TIMEOUTS) return;
    const seconds = ms / 1000;
    if (this.#bytes < seconds * MIN_BYTES_PER_SECOND) {
      this.#isTooSlow = true;
      throw new RegistryError(
        `${host} sent only ${this.#bytes} bytes in ${seconds.toFixed(0)} s, below the minimum of 1 KiB a second; ` +
          'check the server and the network to it, or bring the image with "agent image load"',
      );
    }
    this.#since = performance.now();
    this.#bytes = 0;
  }
}

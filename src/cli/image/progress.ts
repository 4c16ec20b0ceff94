import type { PullOptions } from '../../images/contract.js';
import { abortOnInterrupt } from '../command.js';
import { readableSize } from './listing.js';

/** Runs a transfer that Ctrl-C ends cleanly, with a bar on standard error if that is a terminal. */
export async function withProgress<T>(label: string, work: (options: PullOptions) => Promise<T>): Promise<T> {
  const signal = abortOnInterrupt();
  const Bar = process.stderr.isTTY ? (await import('cli-progress')).default.SingleBar : undefined;
  const bar =
    Bar &&
    new Bar({ format: `${label} [{bar}] {percentage}%  {sizes}`, clearOnComplete: true, linewrap: true, barsize: 30 });
  try {
    return await work({
      signal,
      onProgress({ doneBytes, totalBytes }) {
        const sizes = `${readableSize(doneBytes)} of ${readableSize(totalBytes)}`;
        if (doneBytes === 0) bar?.start(totalBytes, 0, { sizes });
        else bar?.update(doneBytes, { sizes });
      },
    });
  } catch (error) {
    throw signal.aborted ? new Error(`stopped by ${signal.reason}`) : error;
  } finally {
    bar?.stop();
  }
}

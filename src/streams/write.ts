import type { Writable } from 'node:stream';

/** Writes, and waits until `out` wants more. Answers false once there is no point: it has closed, or `signal` aborted. */
export async function writeAndDrain(out: Writable, chunk: Uint8Array | string, signal?: AbortSignal): Promise<boolean> {
  const isOpen = (): boolean => !out.destroyed && !out.writableEnded && !signal?.aborted;
  if (isOpen() && !out.write(chunk) && isOpen()) {
    await new Promise<void>((resolve) => {
      const wake = (): void => {
        out.off('drain', wake).off('close', wake);
        signal?.removeEventListener('abort', wake);
        resolve();
      };
      out.on('drain', wake).on('close', wake);
      signal?.addEventListener('abort', wake);
    });
  }
  return isOpen();
}

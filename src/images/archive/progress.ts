import type { PullOptions } from '../contract.js';

/** Passes bytes on, and reports how far they have come. `totalBytes` may be an estimate. */
export async function* withProgress(
  content: AsyncIterable<Buffer>,
  totalBytes: number,
  listener: Pick<PullOptions, 'onProgress'>,
): AsyncGenerator<Buffer> {
  let doneBytes = 0;
  listener.onProgress?.({ doneBytes, totalBytes });
  for await (const piece of content) {
    doneBytes = Math.min(doneBytes + piece.length, totalBytes);
    listener.onProgress?.({ doneBytes, totalBytes });
    yield piece;
  }
}

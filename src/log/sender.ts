import { errorMessage } from '../errors/errors.js';
import { RouteAgent } from '../net/http.js';
import { findProxy } from '../net/proxy.js';
import { withTimeout } from '../time/timers.js';
import type { LogBuffer } from './buffer.js';

const BATCH_BYTES = 256 * 1024;
const TIMEOUT_MS = 30_000;
/** How long the last records may delay the agent's exit. */
const FLUSH_MS = 500;
/** Below the idle limit of common servers, so that no batch is sent on a connection that the sink is closing. */
const IDLE_MS = 4000;

/** Posts the buffer's records to `url` as lines of JSON until `signal` aborts. Fails at the first refusal. */
export async function sendLogs(buffer: LogBuffer, url: URL, signal: AbortSignal): Promise<void> {
  const sink = new RouteAgent({ url, proxy: findProxy(url) }, { keepAlive: true, timeout: IDLE_MS });
  const sendBatch = (limit: AbortSignal): Promise<void> =>
    buffer.send(BATCH_BYTES, (text) => sink.post('application/x-ndjson', text, limit));
  try {
    for (await buffer.filled(signal); !signal.aborted; await buffer.filled(signal)) {
      await withTimeout(TIMEOUT_MS, signal, sendBatch);
    }
  } catch (cause) {
    if (!signal.aborted) {
      sink.destroy();
      // The rest of the URL may hold a password or a token.
      throw new Error(`cannot send the log to ${url.host}: ${errorMessage(cause)}`);
    }
  }
  await withTimeout(FLUSH_MS, undefined, async (limit) => {
    while (!buffer.isEmpty) await sendBatch(limit);
  }).finally(() => sink.destroy());
}

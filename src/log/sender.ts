import { request as plainRequest } from 'node:http';
import { request as secureRequest } from 'node:https';
import { messageOf } from '../errors/errors.js';
import { withTimeout } from '../time/timers.js';
import type { LogBuffer } from './buffer.js';

const BATCH_BYTES = 256 * 1024;
const TIMEOUT_MS = 30_000;
/** How long the last records may delay the agent's exit. */
const FLUSH_MS = 500;

/** Posts the buffer's records to `url` as lines of JSON until `signal` aborts. Fails at the first refusal. */
export async function sendLogs(buffer: LogBuffer, url: URL, signal: AbortSignal): Promise<void> {
  const sendBatch = (limit: AbortSignal): Promise<void> => buffer.send(BATCH_BYTES, (text) => post(url, text, limit));
  try {
    for (await buffer.filled(signal); !signal.aborted; await buffer.filled(signal)) {
      await withTimeout(TIMEOUT_MS, signal, sendBatch);
    }
  } catch (cause) {
    // The rest of the URL may hold a password or a token.
    if (!signal.aborted) throw new Error(`cannot send the log to ${url.host}: ${messageOf(cause)}`);
  }
  await withTimeout(FLUSH_MS, undefined, async (limit) => {
    while (!buffer.isEmpty) await sendBatch(limit);
  });
}

function post(url: URL, text: string, signal: AbortSignal): Promise<void> {
  const request = url.protocol === 'https:' ? secureRequest : plainRequest;
  return new Promise((resolve, reject) => {
    request(url, { method: 'POST', headers: { 'content-type': 'application/x-ndjson' }, signal }, (response) => {
      response.resume();
      if (Number(response.statusCode) < 300) resolve();
      else reject(new Error(`it answered HTTP ${response.statusCode}`));
    })
      .on('error', reject)
      .end(text);
  });
}

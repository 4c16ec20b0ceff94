// One HTTP exchange: a request goes out, and an answer comes back before a deadline.
import type { ClientRequest, IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';

/** The most that one answer, or one event of a watch, may hold. */
export const MAX_ANSWER_BYTES = 128 * 2 ** 20;

export interface Answer {
  response: IncomingMessage;
  /** The body; empty if the answer was handed over as a stream or an upgrade. */
  text: string;
  upgraded?: { socket: Duplex; head: Buffer };
}

export interface ExchangeOptions {
  body: string | Buffer | undefined;
  /** Hands over a successful answer unread. The deadline then covers its headers only; `signal` still ends it. */
  streaming: boolean;
  timeoutMs: number;
  signal: AbortSignal | undefined;
}

export function exchange(request: ClientRequest, options: ExchangeOptions): Promise<Answer> {
  const { body, streaming, timeoutMs, signal } = options;
  return new Promise((resolve, reject) => {
    const fail = (error: Error): void => {
      clearTimeout(timer);
      reject(error);
      request.destroy();
    };
    const succeed = (answer: Answer): void => {
      clearTimeout(timer);
      resolve(answer);
    };
    const expire = (): void =>
      fail(Object.assign(new Error(`timed out after ${timeoutMs / 1000} s`), { code: 'ETIMEDOUT' }));
    const timer = setTimeout(expire, timeoutMs);
    if (signal) {
      const abort = (): void => fail(signal.reason);
      signal.addEventListener('abort', abort);
      request.once('close', () => signal.removeEventListener('abort', abort));
    }

    request.on('error', fail);
    request.on('upgrade', (response, socket, head) => succeed({ response, text: '', upgraded: { socket, head } }));
    request.on('response', (response) => {
      response.on('error', fail);
      if (streaming && isSuccess(response)) return succeed({ response, text: '' });
      const chunks: Buffer[] = [];
      let size = 0;
      response.on('data', (chunk: Buffer) => {
        size += chunk.length;
        if (size > MAX_ANSWER_BYTES) fail(new Error(`the answer is larger than ${MAX_ANSWER_BYTES} bytes`));
        else chunks.push(chunk);
      });
      response.on('end', () => succeed({ response, text: Buffer.concat(chunks, size).toString() }));
    });
    request.end(body);
  });
}

export function isSuccess({ statusCode = 0 }: IncomingMessage): boolean {
  return statusCode >= 200 && statusCode < 300;
}

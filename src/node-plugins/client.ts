import { basename } from 'node:path';
import { Client, credentials, Metadata, type ServiceError, status } from '@grpc/grpc-js';
import { type SocketPath, shortSocketPath } from '../host/socket-path.js';

interface Method<Request, Response> {
  path: string;
  requestSerialize: (request: Request) => Buffer;
  responseDeserialize: (bytes: Buffer) => Response;
}

export interface CallOptions {
  timeoutMs: number;
  /** Waits for the socket to accept, instead of failing at once. */
  waitForReady?: boolean;
  /** Kept out of a failure's message, which becomes an event. */
  secrets?: string[];
}

const MAX_DETAILS_LENGTH = 1000;

/** A call that failed. Its `code` is the name of the gRPC status, such as `NOT_FOUND`. */
export class PluginError extends Error {
  override readonly name = 'PluginError';
  readonly code: string;

  constructor(code: string, message: string) {
    super(message);
    this.code = code;
  }
}

/** A gRPC connection to a plugin's socket. */
export class PluginClient {
  /** The plugin, as messages name it. */
  readonly subject: string;
  readonly #path: string;
  readonly #socket: SocketPath;
  readonly #grpc: Client;
  readonly #signal: AbortSignal;
  #isClosed = false;

  /** `signal` cancels every call. */
  constructor(subject: string, path: string, signal: AbortSignal) {
    this.#signal = signal;
    this.subject = subject;
    this.#path = path;
    this.#socket = shortSocketPath(path);
    this.#grpc = new Client(`unix:${this.#socket.path}`, credentials.createInsecure(), {
      'grpc.default_authority': 'localhost',
      'grpc.initial_reconnect_backoff_ms': 100,
      'grpc.enable_retries': 0,
      'grpc.enable_http_proxy': 0,
      'grpc.enable_channelz': 0,
      'grpc.use_local_subchannel_pool': 1,
    });
  }

  /** Fails with a {@link PluginError}, or with the reason of the signal. */
  call<Request, Response>(
    { path, requestSerialize, responseDeserialize }: Method<Request, Response>,
    request: NoInfer<Request>,
    options: CallOptions,
  ): Promise<Response> {
    const signal = this.#signal;
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const cancel = (): void => call.cancel();
      const call = this.#grpc.makeUnaryRequest(
        path,
        requestSerialize,
        responseDeserialize,
        request,
        new Metadata({ waitForReady: options.waitForReady }),
        { deadline: Date.now() + options.timeoutMs },
        (error, response) => {
          signal.removeEventListener('abort', cancel);
          if (error) reject(signal.aborted ? signal.reason : this.#describe(basename(path), error, options));
          else resolve(response as Response);
        },
      );
      signal.addEventListener('abort', cancel);
    });
  }

  /** Passes on a stream's messages until it ends or the signal aborts. Resolves with why it ended. */
  follow<Request, Message>(
    { path, requestSerialize, responseDeserialize }: Method<Request, Message>,
    request: NoInfer<Request>,
    listener: (message: Message) => void,
  ): Promise<string> {
    const signal = this.#signal;
    return new Promise((resolve) => {
      if (signal.aborted) return resolve('it was stopped');
      const stream = this.#grpc.makeServerStreamRequest(path, requestSerialize, responseDeserialize, request);
      const cancel = (): void => stream.cancel();
      signal.addEventListener('abort', cancel);
      stream.on('data', listener);
      stream.on('error', () => {}); // The status that follows says the same.
      stream.on('status', ({ details }) => {
        signal.removeEventListener('abort', cancel);
        resolve(toOneLine(details) || 'it ended its stream');
      });
    });
  }

  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#grpc.close();
    this.#socket.release();
  }

  #describe(method: string, { code, details }: ServiceError, { timeoutMs, secrets = [] }: CallOptions): PluginError {
    const name = status[code] ?? `status ${code}`;
    const said = toOneLine(secrets.filter(Boolean).reduce((text, secret) => text.replaceAll(secret, '***'), details));
    let fault = `failed ${method}: ${said} (${name})`;
    if (said.startsWith('Deadline exceeded')) fault = `did not answer ${method} within ${timeoutMs / 1000} s`;
    if (said.startsWith('No connection established')) fault = `does not listen on ${this.#path}; check that it runs`;
    return new PluginError(name, `${this.subject} ${fault}`);
  }
}

function toOneLine(text: string): string {
  return text.slice(0, MAX_DETAILS_LENGTH).replace(/[\p{Cc}\s]+/gu, ' ');
}

import { basename } from 'node:path';
import { Client, credentials, Metadata, type ServiceError, status } from '@grpc/grpc-js';
import { RuntimeError } from '../contract.js';
import { parseSocketPath } from './endpoint.js';
import { fromStatus } from './errors.js';
import { loadMethods, MESSAGE_LIMITS, type Methods, type Received, type RpcName, type Sent } from './wire.js';

/** About twelve days. Not far beyond, a grpc-js server's timer overflows and ends the call at once. */
const LONGEST_DEADLINE_MS = 2 ** 30;

export interface CallOptions {
  /** Every call has a deadline, so that a runtime that hangs cannot hold its caller for good. */
  timeoutMs: number;
  signal?: AbortSignal;
  headers?: Record<string, string>;
}

interface Method<Request, Response> {
  path: string;
  requestSerialize: (request: Request) => Buffer;
  responseDeserialize: (bytes: Buffer) => Response;
}

/** A connection to a CRI socket. The socket may come and go: calls fail with `Unavailable` meanwhile. */
export class CriClient {
  readonly path: string;
  readonly methods: Methods = loadMethods();
  readonly #grpc: Client;
  #closed = false;

  constructor(endpoint: string) {
    this.path = parseSocketPath(endpoint);
    this.#grpc = new Client(`unix:${this.path}`, credentials.createInsecure(), {
      ...MESSAGE_LIMITS,
      // A strict server resets a stream whose authority is a path.
      'grpc.default_authority': 'localhost',
      'grpc.initial_reconnect_backoff_ms': 100,
      'grpc.max_reconnect_backoff_ms': 1000,
      // Whether to repeat a call is for its caller to decide, after a look at what the first one did.
      'grpc.enable_retries': 0,
      'grpc.enable_http_proxy': 0,
      'grpc.enable_channelz': 0,
      'grpc.use_local_subchannel_pool': 1,
    });
  }

  /** Fails with a {@link RuntimeError}, or with the reason of `signal`. */
  call<Name extends RpcName>(
    name: Name,
    request: Sent<`${Name}Request`>,
    options: CallOptions,
  ): Promise<Received<`${Name}Response`>> {
    return this.invoke(this.methods[name], request as object, options) as Promise<Received<`${Name}Response`>>;
  }

  /** Like `call`, for any service on the socket. */
  invoke<Request, Response>(
    { path, requestSerialize, responseDeserialize }: Method<Request, Response>,
    request: Request,
    { timeoutMs, signal, headers = {} }: CallOptions,
  ): Promise<Response> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#closed) throw new RuntimeError('Unavailable', `the connection to ${this.path} is closed`);
      const metadata = new Metadata();
      for (const [name, value] of Object.entries(headers)) metadata.set(name, value);
      const deadline = timeoutMs > LONGEST_DEADLINE_MS ? Number.POSITIVE_INFINITY : Date.now() + timeoutMs;
      const cancel = (): void => call.cancel();
      const settle = (error: ServiceError | null, response?: Response): void => {
        signal?.removeEventListener('abort', cancel);
        if (error) reject(signal?.aborted ? signal.reason : this.#failure(basename(path), error));
        else resolve(response as Response);
      };
      const call = this.#grpc.makeUnaryRequest(
        path,
        requestSerialize,
        responseDeserialize,
        request,
        metadata,
        { deadline },
        settle,
      );
      signal?.addEventListener('abort', cancel);
    });
  }

  /** Passes on a stream's messages until the server has `completed` it, it is `broken`, or proves `unimplemented`. */
  follow<Request, Message>(
    { path, requestSerialize, responseDeserialize }: Method<Request, Message>,
    request: Request,
    listener: (message: Message) => void,
    signal: AbortSignal,
  ): Promise<'completed' | 'broken' | 'unimplemented'> {
    return new Promise((resolve) => {
      if (signal.aborted) return resolve('broken');
      const stream = this.#grpc.makeServerStreamRequest(path, requestSerialize, responseDeserialize, request);
      const cancel = (): void => stream.cancel();
      signal.addEventListener('abort', cancel);
      stream.on('data', listener);
      stream.on('error', () => {}); // The status that follows says the same.
      stream.on('status', ({ code }) => {
        signal.removeEventListener('abort', cancel);
        if (code === status.OK) resolve('completed');
        else resolve(code === status.UNIMPLEMENTED ? 'unimplemented' : 'broken');
      });
    });
  }

  /** Calls under way run to their end: containerd would undo a start that is cancelled. */
  close(): void {
    this.#closed = true;
    this.#grpc.close();
  }

  #failure(name: string, error: ServiceError): RuntimeError {
    const code = fromStatus(error);
    const runtime = `the container runtime at ${this.path}`;
    let message = error.details;
    if (code === 'Unavailable' && error.code !== status.UNKNOWN)
      message = `${runtime} is not available (${message}); check that it runs`;
    else if (message.startsWith('Deadline exceeded')) message = `${runtime} did not answer ${name} in time`;
    else if (error.code === status.UNIMPLEMENTED) {
      message = `${runtime} does not offer CRI v1's ${name}; in containerd's config.toml, take "cri" out of disabled_plugins`;
    }
    return new RuntimeError(code, message, { cause: error });
  }
}

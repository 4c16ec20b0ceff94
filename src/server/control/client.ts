import { once } from 'node:events';
import { type IncomingMessage, type OutgoingHttpHeaders, request } from 'node:http';
import { connect, type Socket } from 'node:net';
import { json } from 'node:stream/consumers';
import { hasCode, UserError } from '../../errors/errors.js';
import { createLayout } from '../../host/layout.js';
import { shortSocketPath } from '../../host/socket-path.js';
import { getControlSocket } from './route.js';

export interface CallOptions {
  method?: string;
  /** Undefined entries are left out; a list repeats its name. */
  query?: Record<string, string | number | boolean | string[] | undefined>;
  headers?: OutgoingHttpHeaders;
  signal?: AbortSignal;
}

export class AgentNotRunning extends UserError {
  override readonly name = 'AgentNotRunning';
}

/** Calls the agent that runs on a root folder. What a route refuses becomes a {@link UserError} here. */
export class ControlClient {
  readonly #root: string;

  constructor(root: string) {
    this.#root = root;
  }

  async json<T>(path: string, options?: CallOptions): Promise<T> {
    return (await json(await this.stream(path, options))) as T;
  }

  /** The answer as it arrives. */
  async stream(path: string, options?: CallOptions): Promise<IncomingMessage> {
    return (await this.#call(path, options)).response;
  }

  /** For an `UpgradeRoute`. The `headers` ask for the protocol. */
  async upgrade(path: string, options: CallOptions): Promise<{ response: IncomingMessage; socket: Socket }> {
    return this.#call(path, options);
  }

  async #call(path: string, options: CallOptions = {}): Promise<{ response: IncomingMessage; socket: Socket }> {
    const { query = {}, ...rest } = options;
    const pairs = Object.entries(query).flatMap(([name, values = []]) =>
      [values].flat().map((value): [string, string] => [name, String(value)]),
    );
    const target = `${path}?${new URLSearchParams(pairs).toString()}`;
    const socket = await this.#connect();
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request({ ...rest, path: target, createConnection: () => socket }, resolve)
        .on('upgrade', (upgraded, _, head) => {
          socket.unshift(head);
          resolve(upgraded);
        })
        .on('error', reject)
        .end();
    });
    if (Number(response.statusCode) < 400) return { response, socket };
    throw new UserError(((await json(response)) as { message: string }).message);
  }

  async #connect(): Promise<Socket> {
    try {
      const { path, release } = shortSocketPath(getControlSocket(createLayout(this.#root)));
      const socket = connect(path);
      await once(socket, 'connect').finally(release);
      return socket;
    } catch (cause) {
      if (hasCode(cause, 'ENOENT', 'ENOTDIR', 'ECONNREFUSED')) {
        throw new AgentNotRunning(
          `no agent is running on ${this.#root}; start one with "agent run", or name its folder with --root-dir`,
        );
      }
      if (hasCode(cause, 'EACCES')) {
        throw new UserError(`the agent on ${this.#root} belongs to another user; run this command as that user`);
      }
      throw cause;
    }
  }
}

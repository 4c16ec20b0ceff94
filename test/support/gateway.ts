import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { Agent, request as httpsRequest } from 'node:https';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { createSecureContext } from 'node:tls';
import type { User } from './control-plane.js';

export interface Call {
  method: string;
  /** Without the query. */
  path: string;
  query: URLSearchParams;
  headers: IncomingMessage['headers'];
  body: string;
  /** The same for calls that share a connection. */
  clientPort: number | undefined;
  /** Set once the API server has answered. */
  status?: number;
}

export interface Gateway {
  /** `127.0.0.1:PORT` */
  address: string;
  url: string;
  calls: Call[];
  /** Sees each call first, and may delay it. If it gives true the call goes no further, answered or not. */
  intercept?: (call: Call, response: ServerResponse) => unknown;
  /** Stops forwarding what is being answered now, but keeps the connections open. */
  freeze(): void;
  /** Closes every connection. */
  cut(): void;
  close(): void;
}

/** A plain-HTTP gateway that calls the API server as `user`, records every call, and can be made to misbehave. */
export async function startGateway(user: User): Promise<Gateway> {
  // Made once: otherwise each new connection parses the key again, which no real gateway does.
  const secureContext = createSecureContext({ ca: user.endpoint.ca, cert: user.cert, key: user.key });
  // A watch keeps its connection. Taken from the calls' pool, it would leave a handshake to the next call.
  const [agent, watchAgent] = [0, 1].map(() => new Agent({ keepAlive: true, secureContext }));
  const answers = new Set<IncomingMessage>();

  const forward = async (request: IncomingMessage, response: ServerResponse) => {
    const { method = '', url = '', headers, socket } = request;
    const { pathname: path, searchParams: query } = new URL(url, 'http://gateway');
    const body = (await buffer(request)).toString();
    const call: Call = { method, path, query, headers, body, clientPort: socket.remotePort };
    gateway.calls.push(call);
    if ((await gateway.intercept?.(call, response)) === true) return;
    const onward = httpsRequest(user.endpoint.server + url, {
      agent: query.has('watch') ? watchAgent : agent,
      method,
      headers: { ...headers, host: 'localhost' },
    });
    response.on('close', () => response.writableFinished || onward.destroy());
    onward.on('error', () => response.destroy());
    onward.on('response', (answer) => {
      call.status = answer.statusCode;
      answers.add(answer);
      answer.on('close', () => answers.delete(answer)).on('error', () => response.destroy());
      response.writeHead(answer.statusCode ?? 502, answer.headers).flushHeaders();
      answer.pipe(response);
    });
    onward.end(body);
  };

  const server = createServer({ keepAliveTimeout: 0 }, (request, response) => {
    forward(request, response).catch(() => response.destroy());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const gateway: Gateway = {
    address,
    url: `http://${address}`,
    calls: [],
    freeze() {
      for (const answer of answers) answer.unpipe();
    },
    cut: () => server.closeAllConnections(),
    close() {
      server.close().closeAllConnections();
      agent.destroy();
      watchAgent.destroy();
    },
  };
  return gateway;
}

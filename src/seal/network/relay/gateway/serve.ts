import type { Socket } from 'node:net';
import { LIMITS } from '../../limits.js';
import type { Gateway } from './gateway.js';
import { serveHttp1 } from './http1.js';
import { serveHttp2 } from './http2.js';

const HTTP2_START = 'PRI ';

/** Serves a connection that the pod made to `host`. Both versions of HTTP share the port, so its first bytes decide. */
export function serveHttp(socket: Socket, host: string, gateway: Gateway): void {
  let start = Buffer.alloc(0);
  const giveUp = (): unknown => socket.destroy();
  const read = (chunk: Buffer): void => {
    start = Buffer.concat([start, chunk]);
    if (start.length < HTTP2_START.length) return void socket.setTimeout(LIMITS.headersTimeoutMs);
    socket.setTimeout(0).off('timeout', giveUp).off('data', read).pause().unshift(start);
    if (start.toString('latin1', 0, HTTP2_START.length) === HTTP2_START) serveHttp2(socket, gateway);
    else serveHttp1(socket, host, gateway);
  };
  socket.setNoDelay().on('timeout', giveUp).on('data', read);
}

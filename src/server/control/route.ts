import type { IncomingMessage, ServerResponse } from 'node:http';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import type { Layout } from '../../host/layout.js';

/**
 * One path of the control socket. A `UserError` that it throws before its first byte reaches the caller as one.
 * Anyone who can open the socket owns the node, so routes check no rights.
 */
export type Route = RequestRoute | UpgradeRoute;

export interface RequestRoute {
  method: 'GET' | 'POST' | 'PUT' | 'DELETE';
  path: string;
  /** Its result is sent as JSON, unless it has begun the `response` itself. The response is ended for it. */
  handle(call: ControlRequest & { response: ServerResponse }): unknown;
}

export interface UpgradeRoute {
  path: string;
  /** Takes over the connection, and answers the handshake itself. */
  upgrade(call: ControlRequest & { socket: Duplex; head: Buffer }): Promise<void> | void;
}

export interface ControlRequest {
  request: IncomingMessage;
  query: URLSearchParams;
  /** Aborts when the caller goes away or the agent stops. */
  signal: AbortSignal;
}

export function getControlSocket(layout: Layout): string {
  return join(layout.state, 'control.sock');
}

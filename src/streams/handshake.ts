// The server's side of an HTTP upgrade.
import { type IncomingMessage, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';

export const SPDY = 'SPDY/3.1';
export const PORT_FORWARD = 'portforward.k8s.io';
export const PROTOCOL_HEADER = 'x-stream-protocol-version';

export function wantsWebSocket(request: IncomingMessage): boolean {
  return request.headers.upgrade?.toLowerCase() === 'websocket';
}

/** The values of a header that may be repeated or hold a list. */
export function listHeaderValues(request: IncomingMessage, header: string): string[] {
  return String(request.headers[header] ?? '')
    .split(',')
    .map((value) => value.trim())
    .filter(Boolean);
}

/** Switches to SPDY and returns the client's first choice among `supported`; or refuses, and returns undefined. */
export function acceptSpdy(
  request: IncomingMessage,
  socket: Duplex,
  head: Buffer,
  supported: readonly string[],
): string | undefined {
  const offered = listHeaderValues(request, PROTOCOL_HEADER);
  const protocol = offered.find((name) => supported.includes(name));
  if (request.headers.upgrade?.toUpperCase() !== SPDY || offered.length === 0) {
    refuseUpgrade(socket, 400, `unable to upgrade: ask for websocket, or for ${SPDY} with X-Stream-Protocol-Version`);
  } else if (!protocol) {
    const accepted = supported.map((name) => `X-Accepted-Stream-Protocol-Versions: ${name}`);
    refuseUpgrade(socket, 403, `unable to upgrade: the server speaks only ${supported.join(', ')}`, accepted);
  } else {
    socket.write(
      formatResponseHead(101, ['Connection: Upgrade', `Upgrade: ${SPDY}`, `${PROTOCOL_HEADER}: ${protocol}`]),
    );
    if (head.length > 0) socket.unshift(head);
    return protocol;
  }
  return undefined;
}

/** Answers a request for an upgrade with an ordinary error, and hangs up. */
export function refuseUpgrade(socket: Duplex, status: number, message: string, headers: string[] = []): void {
  const length = `Content-Length: ${Buffer.byteLength(message)}`;
  const head = formatResponseHead(status, [
    'Connection: close',
    'Content-Type: text/plain; charset=utf-8',
    length,
    ...headers,
  ]);
  socket.on('error', () => socket.destroy()).end(head + message, () => socket.destroy());
}

function formatResponseHead(status: number, headers: string[]): string {
  return [`HTTP/1.1 ${status} ${STATUS_CODES[status]}`, ...headers, '\r\n'].join('\r\n');
}

import type { IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import { errorMessage } from '../errors/errors.js';
import { untilAborted } from '../time/timers.js';
import { type Channel, flush } from './channel.js';
import { V4 } from './command-protocol.js';
import { acceptSpdy, listHeaderValues, PORT_FORWARD, refuseUpgrade, SPDY, wantsWebSocket } from './handshake.js';
import { STREAM_CREATION_MS } from './limits.js';
import { type Acceptor, SpdySession } from './spdy/session.js';

/** kubectl's way through proxies that know only WebSocket: the SPDY connection as a stream of messages. */
const TUNNEL = `${SPDY}+${PORT_FORWARD}`;
const CHANNEL_PROTOCOLS = [V4, 'v4.base64.channel.k8s.io'];
/** Each port takes two channels, and a channel's number must fit in one character. */
const MAX_CHANNEL_PORTS = 32;

export type Dial = (port: number) => Promise<Duplex>;

/**
 * Serves a port-forward request until the client hangs up. It owns the socket and never fails. `ports` matter only
 * to a client of WebSocket channels, which cannot name them later; by default they are the query's `port` values.
 */
export async function servePortForward(
  request: IncomingMessage,
  socket: Duplex,
  head: Buffer,
  dial: Dial,
  ports: number[] = parsePorts(request),
): Promise<void> {
  socket.on('error', () => socket.destroy());
  if (!wantsWebSocket(request)) {
    if (acceptSpdy(request, socket, head, [PORT_FORWARD])) await serveSpdy(socket, dial);
    return;
  }
  const { acceptWebSocket, createWebSocketStream, WebSocketChannels } = await import('./websocket.js');
  if (listHeaderValues(request, 'sec-websocket-protocol').includes(TUNNEL)) {
    const accepted = await acceptWebSocket(request, socket, head, [TUNNEL]);
    if (accepted) await serveSpdy(createWebSocketStream(accepted.webSocket), dial);
    return;
  }
  if (ports.length === 0 || ports.length > MAX_CHANNEL_PORTS || !ports.every(isPort)) {
    return refuseUpgrade(socket, 400, `query parameter "port" must list 1 to ${MAX_CHANNEL_PORTS} ports of 1 to 65535`);
  }
  const accepted = await acceptWebSocket(request, socket, head, CHANNEL_PROTOCOLS);
  if (!accepted) return;
  const connection = new WebSocketChannels(accepted);
  const open = (number: number, port: number): Channel => {
    const channel = connection.open(number);
    channel.write(Buffer.of(port & 0xff, port >> 8));
    return channel;
  };
  await Promise.all(ports.map((port, n) => forward(port, open(2 * n, port), open(2 * n + 1, port).resume(), dial)));
  connection.close();
}

/** The client opens two streams for each TCP connection, and gives both the same request ID. */
function serveSpdy(socket: Duplex, dial: Dial): Promise<void> {
  const halves = new Map<string, { type: string; channel: Channel; timer: NodeJS.Timeout }>();
  const accept: Acceptor = (headers, id) => {
    const [type, port] = [headers.get('streamtype'), Number(headers.get('port'))];
    if ((type !== 'data' && type !== 'error') || !isPort(port)) return undefined;
    // Old clients send no ID, and open the data stream right after the error stream.
    const requestId = headers.get('requestid') ?? String(type === 'error' ? id : id - 2);
    const other = halves.get(requestId);
    if (other?.type === type) return undefined;
    return (channel) => {
      if (type === 'error') channel.resume();
      if (other) {
        clearTimeout(other.timer);
        halves.delete(requestId);
        const [data, error] = type === 'data' ? [channel, other.channel] : [other.channel, channel];
        return void forward(port, data, error, dial);
      }
      const abandon = (): void => {
        if (halves.get(requestId)?.channel !== channel) return;
        clearTimeout(timer);
        halves.delete(requestId);
        channel.destroy();
      };
      const timer = setTimeout(abandon, STREAM_CREATION_MS);
      halves.set(requestId, { type, channel: channel.once('cutOff', abandon), timer });
    };
  };
  return untilAborted(new SpdySession(socket, accept).closed);
}

/** Resolves once the client has all that the port will send. What the client still sends goes on being delivered. */
async function forward(port: number, data: Channel, error: Channel, dial: Dial): Promise<void> {
  let target: Duplex;
  try {
    target = await dial(port);
  } catch (failure) {
    await flush(error, `error forwarding port ${port}: ${errorMessage(failure)}`);
    return flush(data.resume());
  }
  // A connection that breaks is only closed: kubectl answers any error by giving up all its other connections too.
  target.on('error', () => target.destroy());
  if (data.isCutOff) target.destroy();
  data.once('cutOff', () => target.destroy());
  await new Promise((resolve) => {
    target.once('end', resolve).once('close', () => resolve(data.unpipe(target).resume()));
    data.pipe(target).pipe(data, { end: false });
    if (target.destroyed) resolve(data.unpipe(target).resume());
  });
  await flush(data);
  await flush(error);
}

function parsePorts(request: IncomingMessage): number[] {
  const query = new URLSearchParams(request.url?.split('?')[1]);
  return query.getAll('port').flatMap((list) => list.split(',').map(Number));
}

function isPort(port: number): boolean {
  return Number.isInteger(port) && port >= 1 && port <= 0xffff;
}

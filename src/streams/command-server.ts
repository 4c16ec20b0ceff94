import type { IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import { errorMessage } from '../errors/errors.js';
import { type Channel, flush } from './channel.js';
import {
  decodeSizes,
  encodeOutcome,
  listStreamTypes,
  STREAM_TYPES,
  type StreamType,
  V4,
  type WantedStreams,
} from './command-protocol.js';
import type { ProcessStreams } from './contract.js';
import { ProtocolError } from './errors.js';
import { acceptSpdy, wantsWebSocket } from './handshake.js';
import { STREAM_CREATION_MS } from './limits.js';
import { SpdySession } from './spdy/session.js';

const WITHOUT_RESIZING = ['v2.channel.k8s.io', 'channel.k8s.io'];
const SPDY_PROTOCOLS = [V4, 'v3.channel.k8s.io', ...WITHOUT_RESIZING];
const WEBSOCKET_PROTOCOLS = [
  'v5.channel.k8s.io',
  V4,
  'v4.base64.channel.k8s.io',
  'channel.k8s.io',
  'base64.channel.k8s.io',
];

/** Runs a command or an attachment, and resolves with its exit code. `signal` aborts when the client is gone. */
export type Run = (streams: ProcessStreams, signal: AbortSignal) => Promise<number>;

interface Connection {
  protocol: string;
  channels: Partial<Record<StreamType, Channel>>;
  closed: AbortSignal;
  finish(): void;
}

/**
 * Serves an exec or attach request, over SPDY or WebSocket as the client asks. It owns the socket and never fails:
 * a bad request or a failure of `run` is reported to the client. Destroy the socket to end it early.
 */
export async function serveRemoteCommand(
  request: IncomingMessage,
  socket: Duplex,
  head: Buffer,
  wanted: WantedStreams,
  run: Run,
): Promise<void> {
  socket.on('error', () => socket.destroy());
  const connect = wantsWebSocket(request) ? connectWebSocket : connectSpdy;
  const connection = await connect(request, socket, head, listStreamTypes(wanted));
  if (!connection) return;

  const { stdin, stdout, stderr, error, resize } = connection.channels;
  // These carry nothing from the client; whatever it sends on them must not fill them and stop the rest.
  for (const channel of [stdout, stderr, error]) channel?.resume();
  let outcome: Parameters<typeof encodeOutcome>[0];
  try {
    const streams = { stdin, stdout, stderr, tty: wanted.tty, resizes: resize && decodeSizes(resize) };
    outcome = { exitCode: await run(streams, connection.closed) };
  } catch (failure) {
    outcome = { failure: errorMessage(failure) };
  }
  stdin?.destroy();
  resize?.destroy();
  await Promise.all([flush(stdout), flush(stderr)]);
  await flush(error, encodeOutcome(outcome, connection.protocol));
  connection.finish();
}

async function connectSpdy(
  request: IncomingMessage,
  socket: Duplex,
  head: Buffer,
  types: StreamType[],
): Promise<Connection | undefined> {
  const protocol = acceptSpdy(request, socket, head, SPDY_PROTOCOLS);
  if (!protocol) return undefined;
  const missing = new Set<string>(types);
  if (WITHOUT_RESIZING.includes(protocol)) missing.delete('resize');
  const channels: Record<string, Channel> = {};

  return new Promise((resolve) => {
    const session: SpdySession = new SpdySession(socket, (headers) => {
      const type = headers.get('streamtype') ?? '';
      if (!missing.delete(type)) return undefined;
      return (channel) => {
        channels[type] = channel;
        if (missing.size === 0) settle({ protocol, channels, closed: session.closed, finish: () => session.linger() });
      };
    });
    const giveUp = (): void => session.destroy(new ProtocolError('the client did not open its streams in time'));
    const timer = setTimeout(giveUp, STREAM_CREATION_MS);
    const settle = (connection?: Connection): void => {
      clearTimeout(timer);
      resolve(connection);
    };
    if (session.closed.aborted) settle();
    session.closed.addEventListener('abort', () => settle());
  });
}

async function connectWebSocket(
  request: IncomingMessage,
  socket: Duplex,
  head: Buffer,
  types: StreamType[],
): Promise<Connection | undefined> {
  const { acceptWebSocket, WebSocketChannels } = await import('./websocket.js');
  const accepted = await acceptWebSocket(request, socket, head, WEBSOCKET_PROTOCOLS);
  if (!accepted) return undefined;
  const connection = new WebSocketChannels(accepted);
  const channels: Connection['channels'] = {};
  for (const type of types) channels[type] = connection.open(STREAM_TYPES.indexOf(type));
  // Clients take an empty message on the first output channel as the sign that the session is up.
  (channels.stdout ?? channels.stderr ?? channels.error)?.write(Buffer.alloc(0));
  return { protocol: accepted.protocol, channels, closed: connection.closed, finish: () => connection.close() };
}

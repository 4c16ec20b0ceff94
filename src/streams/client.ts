// The client's side of exec, attach and port-forward. It speaks SPDY, which every server of these has, and which alone
// can end standard input on all of them.
import { request as httpRequest, type OutgoingHttpHeaders, type RequestOptions } from 'node:http';
import type { Duplex, Readable, Writable } from 'node:stream';
import { withTimeout } from '../time/timers.js';
import type { Channel } from './channel.js';
import {
  decodeOutcome,
  encodeSize,
  listStreamTypes,
  type StreamType,
  toWantedStreams,
  V4,
} from './command-protocol.js';
import type { ProcessStreams, TerminalSize } from './contract.js';
import { RemoteError } from './errors.js';
import { PORT_FORWARD, PROTOCOL_HEADER, SPDY } from './handshake.js';
import { STREAM_CREATION_MS } from './limits.js';
import { SpdySession } from './spdy/session.js';
import { writeAndDrain } from './write.js';

const MAX_MESSAGE_CHARACTERS = 64 * 1024;

/** Sends the request with these headers added, as `(headers, signal) => client.upgrade(path, { headers, signal })`. */
export type Upgrader = (headers: OutgoingHttpHeaders, signal: AbortSignal) => Promise<{ socket: Duplex; head: Buffer }>;

/** For a plain HTTP address, such as a runtime's streaming URL, or with `socketPath` for a Unix socket. */
export function createUpgrader(url: string, options: RequestOptions = {}): Upgrader {
  return (headers, signal) =>
    new Promise((resolve, reject) => {
      httpRequest(url, { method: 'POST', agent: false, ...options, headers, signal })
        .on('upgrade', (_, socket, head) => resolve({ socket, head }))
        .on('response', (response) => {
          const refused = (text: string): void => reject(new RemoteError(text.trim() || `HTTP ${response.statusCode}`));
          readMessage(response).then(refused, reject);
        })
        .on('error', reject)
        .end();
    });
}

/**
 * Joins `streams` to a remote command, and resolves with its exit code after the last of its output. The request must
 * have asked for `toWantedStreams(streams)`. Fails with a {@link RemoteError}, or with the reason of `signal`.
 */
export async function remoteCommand(upgrade: Upgrader, streams: ProcessStreams, signal: AbortSignal): Promise<number> {
  const channels: Partial<Record<StreamType, Channel>> = {};
  const session = await connect(upgrade, V4, signal, async (opening) => {
    const types = listStreamTypes(toWantedStreams(streams));
    await Promise.all(types.map(async (type) => (channels[type] = await opening.open({ streamtype: type }))));
  });
  const { stdin, stdout, stderr, error, resize } = channels;
  const abort = (): void => session.destroy(signal.reason);
  signal.addEventListener('abort', abort);
  try {
    signal.throwIfAborted();
    if (stdin) streams.stdin?.pipe(stdin);
    if (resize && streams.resizes) sendSizes(streams.resizes, resize, session.closed).catch(() => resize.end());
    const [outcome] = await Promise.all([
      error ? readMessage(error) : '',
      copy(stdout, streams.stdout, signal),
      copy(stderr, streams.stderr, signal),
    ]);
    signal.throwIfAborted();
    return decodeOutcome(outcome);
  } finally {
    signal.removeEventListener('abort', abort);
    if (stdin) streams.stdin?.unpipe(stdin);
    session.destroy();
  }
}

/**
 * Opens a TCP connection through a port-forward request. The protocol does not confirm that the port answered: if it
 * did not, the returned stream is destroyed with a {@link RemoteError}.
 */
export async function dialPortForward(upgrade: Upgrader, port: number, signal?: AbortSignal): Promise<Duplex> {
  let channels!: [error: Channel, data: Channel];
  const session = await connect(upgrade, PORT_FORWARD, signal, async (opening) => {
    const open = (streamtype: string): Promise<Channel> =>
      opening.open({ streamtype, port: `${port}`, requestid: '0' });
    channels = await Promise.all([open('error'), open('data')]);
  });
  const [error, data] = channels;
  error.end().once('data', (message: Buffer) => {
    // After an answer, a failure is only the connection's end, and must not discard what is still unread.
    if (!data.readableDidRead && data.readableLength === 0) data.destroy(new RemoteError(message.toString()));
  });
  const hangUp = (): void => session.destroy();
  // A server that has cut the stream off reads no more of it, so its end closes it both ways.
  const endIfCutOff = (): unknown => data.isCutOff && data.readableEnded && data.end();
  return data.on('error', hangUp).on('close', hangUp).on('end', endIfCutOff).on('cutOff', endIfCutOff);
}

/** Upgrades and opens the first streams, all within one deadline. */
function connect(
  upgrade: Upgrader,
  protocol: string,
  parent: AbortSignal | undefined,
  openStreams: (session: SpdySession) => Promise<void>,
): Promise<SpdySession> {
  return withTimeout(STREAM_CREATION_MS, parent, async (signal) => {
    const headers = { connection: 'Upgrade', upgrade: SPDY, [PROTOCOL_HEADER]: protocol };
    const { socket, head } = await upgrade(headers, signal);
    if (head.length > 0) socket.unshift(head);
    readPastFailedWrites(socket);
    const session = new SpdySession(socket);
    signal.addEventListener('abort', () => session.destroy(signal.reason));
    try {
      signal.throwIfAborted();
      await openStreams(session);
      return session;
    } catch (error) {
      session.destroy();
      throw error;
    }
  });
}

/**
 * containerd hangs up as soon as a command has ended, so input that is still on its way fails to be written. Node.js
 * would then close the socket with the last output and the exit code unread. Reading tells of the end soon enough.
 */
function readPastFailedWrites(socket: Duplex): void {
  const [write, writeMany] = [socket._write.bind(socket), socket._writev?.bind(socket)];
  socket._write = (chunk, encoding, done) => write(chunk, encoding, () => done());
  if (writeMany) socket._writev = (chunks, done) => writeMany(chunks, () => done());
}

async function copy(from: Channel | undefined, to: Writable | undefined, signal: AbortSignal): Promise<void> {
  for await (const chunk of from ?? []) if (to) await writeAndDrain(to, chunk, signal);
}

async function sendSizes(sizes: AsyncIterable<TerminalSize>, to: Channel, closed: AbortSignal): Promise<void> {
  for await (const size of sizes) if (!(await writeAndDrain(to, encodeSize(size), closed))) return;
}

async function readMessage(from: Readable): Promise<string> {
  let text = '';
  for await (const chunk of from.setEncoding('utf8')) if (text.length < MAX_MESSAGE_CHARACTERS) text += chunk;
  return text;
}

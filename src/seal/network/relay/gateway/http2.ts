// HTTP/2 to the gateway, gRPC included. Each stream is checked, and opened afresh on a connection of the relay's own.
import {
  type ClientHttp2Session,
  type ClientHttp2Stream,
  connect,
  constants,
  createServer,
  type Http2Session,
  type Http2Stream,
  type IncomingHttpHeaders,
  type ServerHttp2Stream,
} from 'node:http2';
import type { Socket } from 'node:net';
import { errorMessage } from '../../../../errors/errors.js';
import { LIMITS } from '../../limits.js';
import {
  describeFailure,
  type Gateway,
  type LocalReply,
  type RequestHead,
  type Route,
  TOO_MANY_REQUESTS,
} from './gateway.js';
import { filterRequestHeaders, filterResponseHeaders, type Headers, measureHeaders, UNTRACED } from './headers.js';
import { closeWhenDead, guardInput, resetStream } from './http2-guards.js';
import { reportProgress } from './progress.js';

const { NGHTTP2_CANCEL, NGHTTP2_FLAG_END_STREAM, NGHTTP2_INTERNAL_ERROR } = constants;

const SESSION_OPTIONS = {
  maxHeaderListPairs: LIMITS.headers,
  // In megabytes. Streams and their windows are limited already, and Node.js's 10 would refuse some within them.
  maxSessionMemory: 128,
  settings: {
    enablePush: false,
    initialWindowSize: LIMITS.http2WindowBytes,
    maxConcurrentStreams: LIMITS.http2StreamsPerConnection,
    maxHeaderListSize: LIMITS.headerBytes,
    maxFrameSize: 64 << 10,
  },
};
const CONNECTION_WINDOW_BYTES = 16 << 20;
const GRPC_STATUS: Record<number, number> = { 400: 3, 403: 7, 429: 8, 502: 14 };

/** Each pod has one connection to each host, for as long as the gateway keeps it. */
const upstreams = new WeakMap<Gateway, Map<string, ClientHttp2Session>>();

export function serveHttp2(socket: Socket, gateway: Gateway): void {
  const server = createServer(SESSION_OPTIONS).once('session', (session) => {
    prepareSession(session);
    closeWhenDead(session, socket);
    // SecretFlow's link begins with a small message, so the windows are wide before its large ones come.
    session.once('stream', (_, headers) => headers['user-agent']?.startsWith('brpc/') && widenWindows(session));
    session.on('stream', (stream, headers) => {
      stream.on('error', () => {}).once('close', () => stream.rstCode && gateway.quota.countReset());
      // Later, for the same reason as in `resetStream`.
      if (!gateway.quota.allowsStream()) return void setImmediate(() => session.destroy());
      if (stream.closed || stream.destroyed) return;
      const refusal = handleStream(socket, gateway, stream, headers);
      if (!refusal) return;
      reply(stream, headers, refusal);
      gateway.quota.countReset();
    });
  });
  server.emit('connection', socket);
}

function prepareSession(session: Http2Session): void {
  session.on('error', () => {});
  if (session.connecting) session.once('connect', () => prepareSession(session));
  else if (!session.destroyed) session.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
}

function widenWindows(session: Http2Session): void {
  if (session.destroyed) return;
  session.settings({ initialWindowSize: LIMITS.brpcWindowBytes });
  session.setLocalWindowSize(LIMITS.http2ExcessBytes);
}

/** Gives the answer if the request is refused. */
function handleStream(
  socket: Socket,
  gateway: Gateway,
  stream: ServerHttp2Stream,
  headers: IncomingHttpHeaders,
): LocalReply | undefined {
  const { ':method': method = '', ':path': path = '', host, ':authority': authority = host ?? '' } = headers;
  if (host !== undefined && host !== authority) return gateway.refuse(400, { host }, 'Host differs from :authority');
  const head = { method, authority, path, headers: filterRequestHeaders(headers) };
  if (headers.te === 'trailers') head.headers.te = 'trailers';
  if (headers['content-length'] !== undefined) head.headers['content-length'] = headers['content-length'];
  const route = gateway.check(socket, head);
  if ('status' in route) return route;
  if (!gateway.quota.take('requests')) return TOO_MANY_REQUESTS;
  stream.once('close', () => gateway.quota.release('requests'));
  guardInput(stream, gateway.quota);

  const answer = (result: LocalReply): void => reply(stream, headers, result);
  if (route.destination.protocol === 'progress') {
    void reportProgress(gateway, route, route.destination.taskId, head, stream).then(answer);
    return undefined;
  }
  try {
    const upstream = openUpstream(gateway, route, head, stream.endAfterHeaders);
    guardInput(upstream, gateway.quota);
    forwardStream(stream, upstream, route, answer);
    return undefined;
  } catch (error) {
    return describeFailure(route, errorMessage(error));
  }
}

function openUpstream(gateway: Gateway, route: Route, head: RequestHead, endStream: boolean): ClientHttp2Stream {
  const { authority, destination, meter } = route;
  const sessions = upstreams.get(gateway) ?? new Map<string, ClientHttp2Session>();
  let session = sessions.get(authority);
  if (!session || session.closed || session.destroyed) {
    session = connect(`http://${authority}`, { ...SESSION_OPTIONS, createConnection: () => gateway.dial(destination) });
    prepareSession(session);
    upstreams.set(gateway, sessions.set(authority, session));
  }
  const { method, path } = head;
  const headers = {
    ':method': method,
    ':scheme': 'http',
    ':authority': authority,
    ':path': path,
    ...head.headers,
    ...UNTRACED,
  };
  meter.sent(measureHeaders(headers));
  return session.request(headers, { endStream, waitForTrailers: !endStream });
}

function forwardStream(
  stream: ServerHttp2Stream,
  upstream: ClientHttp2Stream,
  route: Route,
  answer: (result: LocalReply) => void,
): void {
  const { meter } = route;
  let failure: Error | undefined;
  if (!stream.endAfterHeaders) forwardBody(stream, upstream, filterRequestHeaders, meter.sent);
  stream.once('close', () => resetStream(upstream, stream.rstCode || NGHTTP2_CANCEL));

  upstream.on('response', (received, flags) => {
    if (stream.closed || stream.destroyed) return;
    const headers = filterResponseHeaders(received);
    if (received['content-length'] !== undefined) headers['content-length'] = received['content-length'];
    meter.received(measureHeaders(headers));
    // gRPC gives an error as headers that end the stream, and its clients tell that from an empty body.
    const endStream = (flags & NGHTTP2_FLAG_END_STREAM) !== 0;
    try {
      stream.respond({ ':status': received[':status'], ...headers }, { endStream, waitForTrailers: !endStream });
    } catch {
      return resetStream(stream, NGHTTP2_INTERNAL_ERROR);
    }
    if (endStream) upstream.resume();
    else forwardBody(upstream, stream, filterResponseHeaders, meter.received);
  });
  upstream.on('error', (error: Error) => {
    failure = error;
  });
  upstream.once('close', () => {
    stream.unpipe().removeAllListeners('data').resume();
    if (stream.writableEnded) return;
    const wasReset = !failure || (failure as NodeJS.ErrnoException).code === 'ERR_HTTP2_STREAM_ERROR';
    if (wasReset || stream.headersSent) resetStream(stream, upstream.rstCode || NGHTTP2_INTERNAL_ERROR);
    else answer(describeFailure(route, errorMessage(failure?.cause ?? failure)));
  });
}

/** `to` must wait for trailers. That is also what keeps Node.js from ending it as though whole when it is reset. */
function forwardBody(
  from: Http2Stream,
  to: Http2Stream,
  filter: typeof filterRequestHeaders,
  count: (bytes: number) => void,
): void {
  let trailers: Headers = {};
  from.on('data', (chunk: Buffer) => count(chunk.length));
  from.once('trailers', (received: IncomingHttpHeaders) => {
    trailers = filter(received);
    count(measureHeaders(trailers));
  });
  from.once('end', () => from.rstCode || to.end());
  to.once('wantTrailers', () => {
    try {
      to.sendTrailers(trailers);
    } catch {
      resetStream(to, NGHTTP2_INTERNAL_ERROR);
    }
  });
  from.pipe(to, { end: false });
}

function reply(stream: ServerHttp2Stream, request: IncomingHttpHeaders, { status, message }: LocalReply): void {
  if (stream.closed || stream.destroyed) return;
  if (request['content-type']?.startsWith('application/grpc')) {
    const grpc = { 'grpc-status': GRPC_STATUS[status] ?? 2, 'grpc-message': message.replace(/[^ -$&-~]/g, '?') };
    stream.respond({ ':status': 200, 'content-type': 'application/grpc', ...grpc }, { endStream: true });
  } else {
    stream.respond({ ':status': status, 'content-type': status === 200 ? 'application/json' : 'text/plain' });
    if (!stream.writableEnded) stream.end(`${message}\n`);
  }
  stream.resume();
}

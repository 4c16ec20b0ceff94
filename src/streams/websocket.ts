// Loads `ws`: import this file on demand. The API server reaches a node by SPDY unless its own client insists.
import type { IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import { type WebSocket, WebSocketServer } from 'ws';
import { Channel, FlowControl } from './channel.js';
import { RemoteError } from './errors.js';
import { listHeaderValues, refuseUpgrade } from './handshake.js';
import { MAX_WEBSOCKET_MESSAGE_BYTES, PING_INTERVAL_MS } from './limits.js';

export { createWebSocketStream } from 'ws';

/** In protocol v5, a message on this channel names another whose input has ended. */
const END_OF_INPUT = 255;
const DIGIT_ZERO = 0x30;

export interface Accepted {
  webSocket: WebSocket;
  protocol: string;
}

/** Completes the handshake with the client's first choice among `supported`, or with none if it names none. */
export function acceptWebSocket(
  request: IncomingMessage,
  socket: Duplex,
  head: Buffer,
  supported: readonly string[],
): Promise<Accepted | undefined> {
  const offered = listHeaderValues(request, 'sec-websocket-protocol');
  const protocol = offered.find((name) => supported.includes(name));
  return new Promise((resolve) => {
    if (socket.destroyed) return resolve(undefined);
    socket.once('close', () => resolve(undefined));
    if (offered.length > 0 && !protocol) {
      return refuseUpgrade(socket, 403, `unable to upgrade: the server speaks only ${supported.join(', ')}`);
    }
    // The tunnel's name holds a slash, which the library refuses, so the choice of protocol is kept from it.
    delete request.headers['sec-websocket-protocol'];
    new WebSocketServer({ noServer: true, clientTracking: false, maxPayload: MAX_WEBSOCKET_MESSAGE_BYTES })
      .on('headers', (headers) => protocol && headers.push(`Sec-WebSocket-Protocol: ${protocol}`))
      .handleUpgrade(request, socket, head, (webSocket) => resolve({ webSocket, protocol: protocol ?? '' }));
  });
}

/** Kubernetes' channels over a WebSocket: a message starts with its channel's number, as a byte or, in base64, a digit. */
export class WebSocketChannels {
  readonly #webSocket: WebSocket;
  readonly #isBase64: boolean;
  readonly #canEndInput: boolean;
  readonly #flowControl: FlowControl;
  readonly #channels = new Map<number, Channel>();
  readonly #closed = new AbortController();

  constructor({ webSocket, protocol }: Accepted) {
    this.#webSocket = webSocket;
    this.#isBase64 = protocol.includes('base64');
    this.#canEndInput = protocol.startsWith('v5.');
    this.#flowControl = new FlowControl(webSocket);
    const pinger = setInterval(() => webSocket.ping(), PING_INTERVAL_MS).unref();
    const lost = (reason: Error): void => {
      clearInterval(pinger);
      this.#closed.abort(reason);
      for (const channel of this.#channels.values()) channel.cutOff();
    };
    webSocket.on('message', (message: Buffer) => this.#receive(message));
    webSocket.on('error', lost).on('close', () => lost(new RemoteError('the connection was closed')));
  }

  /** Aborts, with the cause, when the connection is over. */
  get closed(): AbortSignal {
    return this.#closed.signal;
  }

  /** Messages for a channel that is not open are dropped. */
  open(number: number): Channel {
    const channel = new Channel(
      {
        send: (chunk, done) => this.#webSocket.send(this.#encode(number, chunk), () => done()),
        sendEnd: () => {},
        release: () => this.#channels.delete(number),
      },
      this.#flowControl,
    );
    this.#channels.set(number, channel);
    return channel;
  }

  /** Closes the connection after all that has been sent. */
  close(): void {
    for (const channel of this.#channels.values()) channel.destroy();
    this.#webSocket.close(1000);
  }

  #encode(number: number, chunk: Buffer): Buffer | string {
    if (this.#isBase64) return String.fromCharCode(DIGIT_ZERO + number) + chunk.toString('base64');
    return Buffer.concat([Buffer.of(number), chunk]);
  }

  #receive(message: Buffer): void {
    const [number = -1, ended = -1] = message;
    if (this.#isBase64) {
      this.#channels.get(number - DIGIT_ZERO)?.receive(Buffer.from(message.toString('latin1', 1), 'base64'));
    } else if (number === END_OF_INPUT && this.#canEndInput) {
      this.#channels.get(ended)?.receiveEnd();
    } else {
      this.#channels.get(number)?.receive(message.subarray(1));
    }
  }
}

import { Socket, type SocketConstructorOpts } from 'node:net';

/** Is told of bytes from the pod and to it, before they are passed on. */
export interface ByteCounter {
  sent: (bytes: number) => void;
  received: (bytes: number) => void;
}

const KEEP_ALIVE_MS = 60_000;
const READ_BYTES = 256 << 10;

/**
 * A socket for {@link splice} alone. It reads into one buffer of its own, where an ordinary one allocates for each
 * read, and that halves what the relay spends on a stream.
 */
export class SplicedSocket extends Socket {
  /** The chunk is overwritten by the next read. Returning false pauses the socket. */
  onChunk: ((chunk: Buffer) => boolean) | undefined;

  /** Takes the connection over from `fresh`, which must not have read yet. Without that, it is yet to be connected. */
  constructor(fresh?: Socket) {
    const buffer = Buffer.allocUnsafeSlow(READ_BYTES);
    const onread = { buffer, callback: (length: number) => this.onChunk?.(buffer.subarray(0, length)) };
    // Node.js takes `onread` only as a socket is made, and gives servers no such option.
    const handle: unknown = fresh && Reflect.get(fresh, '_handle');
    super({ handle, onread, allowHalfOpen: true } as SocketConstructorOpts);
    if (fresh) Object.assign(fresh, { _handle: null }).destroy();
    this.pause();
  }
}

/**
 * Carries bytes both ways, with back-pressure and half-closes, until both sockets have closed. One that breaks resets
 * the other, so that a stream that was cut short never looks whole.
 */
export async function splice(pod: Socket, outside: Socket, meter?: ByteCounter): Promise<void> {
  await Promise.all([carry(pod, outside, meter?.sent), carry(outside, pod, meter?.received)]);
}

function carry(from: Socket, to: Socket, count?: (bytes: number) => void): Promise<void> {
  return new Promise((resolve) => {
    const finish = (): void => {
      if (!from.readableEnded || !from.writableFinished) reset(to);
      resolve();
    };
    if (from.destroyed) return finish();
    from.allowHalfOpen = true;
    from.setNoDelay().setKeepAlive(true, KEEP_ALIVE_MS);
    from.on('error', () => {}).once('close', finish);
    if (from instanceof SplicedSocket) return forwardChunks(from, to, count);
    if (count) from.on('data', (chunk: Buffer) => count(chunk.length));
    from.pipe(to);
  });
}

/** Reads again only when the kernel has taken all of the last chunk. */
function forwardChunks(from: SplicedSocket, to: Socket, count?: (bytes: number) => void): void {
  const resumeIfWritten = (error?: Error | null): unknown => !error && to.writableLength === 0 && from.resume();
  from.onChunk = (chunk) => {
    count?.(chunk.length);
    to.write(chunk, resumeIfWritten);
    return to.writable && to.writableLength === 0;
  };
  from.once('end', () => to.end()).resume();
}

/** Only a connected TCP socket that is not shutting down can send a reset. Any other is closed. */
export function reset(socket: Socket): void {
  if (socket.destroyed) return;
  if (socket.connecting || socket.writableEnded || socket.localPort === undefined) socket.destroy();
  else socket.resetAndDestroy();
}

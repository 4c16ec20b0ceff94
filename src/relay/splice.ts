import type { Socket } from 'node:net';

/** Is told of bytes from the pod and to it, before they are passed on. */
export interface ByteCounter {
  sent: (bytes: number) => void;
  received: (bytes: number) => void;
}

const KEEP_ALIVE_MS = 60_000;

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
    if (count) from.on('data', (chunk: Buffer) => count(chunk.length));
    from.pipe(to);
  });
}

/** Only a connected TCP socket that is not shutting down can send a reset. Any other is closed. */
export function reset(socket: Socket): void {
  if (socket.destroyed) return;
  if (socket.connecting || socket.writableEnded || socket.localPort === undefined) socket.destroy();
  else socket.resetAndDestroy();
}

// What Node.js's HTTP/2 needs around it before it can be shown to untrusted code.
import { constants, type Http2Session, type Http2Stream } from 'node:http2';
import type { Socket } from 'node:net';
import { LIMITS } from '../../limits.js';
import type { Quota } from '../quota.js';

const { NGHTTP2_CANCEL, NGHTTP2_ENHANCE_YOUR_CALM } = constants;
const PROBE_EVERY_MS = 3000;
const SMALL_FRAME_BYTES = 4096;

/**
 * After some protocol errors nghttp2 ends a session and Node.js is not told: it stops reading, and would keep the
 * socket and its streams for good. Such a session writes nothing more. One whose client is only slow still does.
 */
export function closeWhenDead(session: Http2Session, socket: Socket): void {
  let writtenBeforeProbe: number | undefined;
  const timer = setInterval(() => {
    const { _handle: handle } = socket as { _handle?: { writeQueueSize: number } };
    if (handle?.writeQueueSize) return;
    if (session.destroyed || socket.bytesWritten === writtenBeforeProbe) return void socket.destroy();
    // A client that has not answered one ping is sent no more.
    if (writtenBeforeProbe !== undefined && !session.closed) return;
    writtenBeforeProbe = socket.bytesWritten;
    if (session.closed) return session.goaway();
    session.ping((error) => {
      if (!error) writtenBeforeProbe = undefined;
    });
  }, PROBE_EVERY_MS);
  socket.once('close', () => clearInterval(timer));
}

/** Bounds what a stream holds for a slow reader, and lets it emit `end` only if its sender ended it. */
export function guardInput(stream: Http2Stream, quota: Quota): void {
  limitWaitingFrames(stream, quota);
  limitWaitingBytes(stream, quota);
  // Node.js also ends the input of a stream that is reset, and one with the code NO_ERROR would then look whole.
  const push = stream.push.bind(stream);
  let hasEnded = stream.endAfterHeaders;
  stream.push = (chunk: Buffer | null): boolean => {
    if (chunk === null && !hasEnded && stream.closed) {
      resetStream(stream, NGHTTP2_CANCEL);
      return false;
    }
    hasEnded ||= chunk === null;
    return push(chunk);
  };
}

/**
 * Flow control limits the bytes that wait for a slow reader, but not the frames. Each is an object, and a slice that
 * keeps a whole read of the socket alive, so small ones are copied and all are counted.
 */
function limitWaitingFrames(stream: Http2Stream, quota: Quota): void {
  const push = stream.push.bind(stream);
  let pushedBytes = 0;
  let hasOverflowed = false;
  /** Where each small frame that may still be waiting ends, in bytes from the stream's start. */
  const ends: number[] = [];
  stream.push = (chunk: Buffer | null): boolean => {
    if (hasOverflowed) return false;
    if (chunk === null || stream.destroyed) return push(chunk);
    const readBytes = pushedBytes - stream.readableLength;
    const firstWaiting = ends.findIndex((end) => end > readBytes);
    quota.release('frames', ends.splice(0, firstWaiting < 0 ? ends.length : firstWaiting).length);
    pushedBytes += chunk.length;
    if (chunk.length >= SMALL_FRAME_BYTES || stream.readableLength === 0) return push(chunk);
    if (!quota.take('frames')) {
      hasOverflowed = true;
      resetStream(stream, NGHTTP2_ENHANCE_YOUR_CALM);
      return false;
    }
    ends.push(pushedBytes);
    return push(Buffer.from(chunk));
  };
  stream.once('close', () => quota.release('frames', ends.length));
}

/** Only a stream whose window was widened can hold enough to count here. */
function limitWaitingBytes(stream: Http2Stream, quota: Quota): void {
  const push = stream.push.bind(stream);
  let taken = 0;
  let hasOverflowed = false;
  const release = (): void => {
    quota.release('bytes', taken);
    taken = 0;
  };
  stream.push = (chunk: Buffer | null): boolean => {
    if (hasOverflowed) return false;
    if (chunk === null || stream.destroyed) return push(chunk);
    release();
    const excess = Math.max(0, stream.readableLength + chunk.length - 2 * LIMITS.http2WindowBytes);
    if (quota.take('bytes', excess)) {
      taken = excess;
      return push(chunk);
    }
    hasOverflowed = true;
    resetStream(stream, NGHTTP2_ENHANCE_YOUR_CALM);
    return false;
  };
  stream.once('end', release).once('close', release);
}

/**
 * Waits for a later turn of the event loop. Events come from inside nghttp2's callbacks, and a reset from there can
 * make Node.js send empty frames for ever, for a stream that it has already forgotten.
 */
export function resetStream(stream: Http2Stream, code: number): void {
  if (stream.destroyed) return;
  setImmediate(() => {
    stream.close(code);
    // Otherwise it would stay until what it holds had been read.
    setImmediate(() => stream.destroy());
  });
}

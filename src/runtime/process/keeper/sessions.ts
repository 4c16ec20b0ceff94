import type { Socket } from 'node:net';
import { type Duplex, Writable } from 'node:stream';
import { errorMessage } from '../../../errors/errors.js';
import type { ProcessStreams, TerminalSize } from '../../../streams/contract.js';
import { writeAndDrain } from '../../../streams/write.js';
import { withTimeout } from '../../../time/timers.js';
import { type CommandResult, RuntimeError } from '../../contract.js';
import { encodeFrame, Frame, frameReader, HEADER_BYTES, parseFailure, toRuntimeError } from './wire.js';

/** Of each stream of a command that is run for its result; the rest is dropped. */
const MAX_RESULT_BYTES = 16 * 1024 * 1024;
const MAX_INPUT_FRAME_BYTES = 64 * 1024;

/** Joins the caller's streams to an exec or attach session, and resolves with its exit code. */
export function pipeSession(session: Socket, streams: ProcessStreams, signal: AbortSignal): Promise<number> {
  return new Promise((resolve, reject) => {
    let blockedWrites = 0;
    const deliver = async (out: Writable | undefined, bytes: Buffer): Promise<void> => {
      if (!out) return;
      blockedWrites++;
      session.pause();
      await writeAndDrain(out, bytes, signal);
      if (--blockedWrites === 0) session.resume();
    };
    const input = createStdinWriter(session);
    const abort = (): void => void session.destroy();
    let cause = 'its keeper is gone';

    session
      .on(
        'data',
        frameReader((type, payload) => {
          if (type === Frame.stdout) void deliver(streams.stdout, payload);
          else if (type === Frame.stderr) void deliver(streams.stderr, payload);
          else if (type === Frame.exited) resolve(Number(payload.toString()));
          else if (type === Frame.failed) reject(toRuntimeError(parseFailure(payload.toString())));
          if (type === Frame.exited || type === Frame.failed) session.destroy();
        }),
      )
      .on('error', (error) => {
        cause = errorMessage(error);
      })
      .on('close', () => {
        signal.removeEventListener('abort', abort);
        streams.stdin?.unpipe(input);
        reject(
          signal.aborted ? signal.reason : new RuntimeError('Failed', `the container's session broke off: ${cause}`),
        );
      });
    if (signal.aborted) abort();
    signal.addEventListener('abort', abort);
    streams.stdin?.pipe(input);
    if (streams.resizes) forwardResizes(streams.resizes, session).catch(abort);
  });
}

/** Runs an exec session to its end. Leaving it at the timeout makes the keeper kill all that the command started. */
export async function collectResult(
  session: Socket,
  timeoutSeconds: number,
  signal?: AbortSignal,
): Promise<CommandResult> {
  const [stdout, stderr] = [collector(), collector()];
  const streams = { stdout: stdout.stream, stderr: stderr.stream, tty: false };
  try {
    const limitMs = timeoutSeconds > 0 ? timeoutSeconds * 1000 : Number.POSITIVE_INFINITY;
    const exitCode = await withTimeout(limitMs, signal, (limit) => pipeSession(session, streams, limit));
    return { exitCode, stdout: stdout.bytes(), stderr: stderr.bytes() };
  } catch (error) {
    session.on('error', () => {}).destroy();
    if (signal?.aborted || !(error instanceof DOMException)) throw error;
    throw new RuntimeError('Timeout', `the command timed out after ${timeoutSeconds}s`);
  }
}

/** Waits for a holder to say that it has connected, after which the socket carries the port's bytes. */
export function awaitDialled(socket: Socket): Promise<Duplex> {
  socket.allowHalfOpen = true;
  return new Promise((resolve, reject) => {
    const broken = (): void => reject(new RuntimeError('WrongState', 'the pod has stopped'));
    const answered = (): void => {
      const header = socket.read(HEADER_BYTES) as Buffer | null;
      if (!header) return;
      socket.off('readable', answered).off('end', broken);
      if (header[0] === Frame.done) return resolve(socket);
      reject(toRuntimeError(parseFailure(String(socket.read() ?? '0 the connection was refused'))));
      socket.destroy();
    };
    socket.on('readable', answered).once('end', broken).once('error', broken);
  });
}

function createStdinWriter(session: Socket): Writable {
  return new Writable({
    write(chunk: Buffer, _encoding, done): void {
      for (let at = 0; at < chunk.length && session.writable; at += MAX_INPUT_FRAME_BYTES) {
        session.write(encodeFrame(Frame.stdin, chunk.subarray(at, at + MAX_INPUT_FRAME_BYTES)));
      }
      if (session.writableNeedDrain) session.once('drain', done);
      else done();
    },
    final(done): void {
      if (session.writable) session.write(encodeFrame(Frame.stdin));
      done();
    },
  });
}

async function forwardResizes(resizes: AsyncIterable<TerminalSize>, session: Socket): Promise<void> {
  for await (const { width, height } of resizes) {
    if (!session.writable) return;
    session.write(encodeFrame(Frame.resize, `${width} ${height}`));
  }
}

function collector(): { stream: Writable; bytes(): Buffer } {
  const chunks: Buffer[] = [];
  let size = 0;
  const stream = new Writable({
    write(chunk: Buffer, _encoding, done): void {
      if (size < MAX_RESULT_BYTES) chunks.push(chunk);
      size += chunk.length;
      done();
    },
  });
  return { stream, bytes: () => Buffer.concat(chunks, Math.min(size, MAX_RESULT_BYTES)) };
}

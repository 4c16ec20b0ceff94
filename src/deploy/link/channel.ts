// Side channels: a further connection for each log, shell and description.
import { Readable, Writable } from 'node:stream';
import { delayAfter } from '../../time/backoff.js';
import { sleep } from '../../time/timers.js';
import { HandshakeRefused, PlatformSocket } from './socket.js';

const TRIES = 6;
const REDIAL = { initialMs: 1000, maxMs: 16_000 };

/** Opens a channel and lends it to `work`, which must `listen`. The platform's hanging up is no failure. */
export async function withChannel(
  url: string,
  signal: AbortSignal,
  work: (channel: PlatformSocket) => Promise<void>,
): Promise<void> {
  const channel = await dial(url, signal);
  try {
    await work(channel);
  } catch (error) {
    if (!channel.closed.aborted) throw error;
  } finally {
    channel.close();
  }
}

/** Sends what is written to it in binary frames of at most `frameBytes`. */
export function createOutputStream(channel: PlatformSocket, frameBytes: number): Writable {
  const send = async (bytes: Buffer): Promise<void> => {
    for (let start = 0; start < bytes.length; start += frameBytes) {
      await channel.send(bytes.subarray(start, start + frameBytes), 'binary');
    }
  };
  const output = new Writable({
    writev(chunks, done): void {
      send(Buffer.concat(chunks.map(({ chunk }) => chunk))).then(() => done(), done);
    },
  });
  // A write fails only when the channel has closed, which its signal tells.
  return output.on('error', () => {});
}

export function createInputStream(channel: PlatformSocket): Readable {
  const input = new Readable({ read: () => channel.resume() });
  channel.listen((frame) => input.push(frame));
  return input;
}

async function dial(url: string, signal: AbortSignal): Promise<PlatformSocket> {
  for (let tries = 1; ; tries += 1) {
    try {
      return await PlatformSocket.dial(url, signal);
    } catch (error) {
      // 404 means that whoever asked for the channel has left.
      if (tries === TRIES || signal.aborted || (error instanceof HandshakeRefused && error.status === 404)) throw error;
      await sleep(delayAfter(tries, REDIAL), signal);
    }
  }
}

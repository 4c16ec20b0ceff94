// Side channels: a further connection for each log, shell and description.
import { Readable, Writable } from 'node:stream';
import { StringDecoder } from 'node:string_decoder';
import { type Backoff, delayAfter } from '../../time/backoff.js';
import { sleep } from '../../time/timers.js';
import { HandshakeRefused, PlatformSocket } from './socket.js';

/** How often a channel is dialled, and how far apart. */
export interface Redial extends Backoff {
  tries: number;
}

const REDIAL: Redial = { tries: 6, initialMs: 1000, maxMs: 16_000 };

/** Opens a channel and lends it to `work`, which must `listen`. The platform's hanging up is no failure. */
export async function withChannel(
  url: string,
  signal: AbortSignal,
  work: (channel: PlatformSocket) => Promise<void>,
  redial = REDIAL,
): Promise<void> {
  const channel = await dial(url, signal, redial);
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
  return createWriter(async (bytes) => {
    for (let start = 0; start < bytes.length; start += frameBytes) {
      await channel.send(bytes.subarray(start, start + frameBytes), 'binary');
    }
  });
}

/** As {@link createOutputStream}, but in whole characters: the platform decodes each frame of a shell by itself. */
export function createTextOutputStream(channel: PlatformSocket, frameBytes: number): Writable {
  const [decoder, encoder] = [new StringDecoder(), new TextEncoder()];
  return createWriter(async (bytes) => {
    for (let text = decoder.write(bytes); text; ) {
      const frame = Buffer.alloc(frameBytes);
      const { read, written } = encoder.encodeInto(text, frame);
      await channel.send(frame.subarray(0, written), 'binary');
      text = text.slice(read);
    }
  });
}

function createWriter(send: (bytes: Buffer) => Promise<void>): Writable {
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

async function dial(url: string, signal: AbortSignal, redial: Redial): Promise<PlatformSocket> {
  for (let tries = 1; ; tries += 1) {
    try {
      return await PlatformSocket.dial(url, signal);
    } catch (error) {
      // 404 means that whoever asked for the channel has left.
      const isGone = error instanceof HandshakeRefused && error.status === 404;
      if (isGone || tries === redial.tries || signal.aborted) throw error;
      await sleep(delayAfter(tries, redial), signal);
    }
  }
}

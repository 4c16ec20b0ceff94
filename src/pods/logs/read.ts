import { dirname } from 'node:path';
import type { Writable } from 'node:stream';
import { FolderWatch } from '../../host/folder-watch.js';
import type { LogOptions } from '../../pod-api/runner.js';
import { writeAndDrain } from '../../streams/write.js';
import { type Backoff, delayAfter } from '../../time/backoff.js';
import { LogDecoder, type Output } from './decoder.js';
import { LogFiles } from './files.js';

/** How soon a follower looks again at a quiet log, with and without word from the kernel. */
const NOTIFIED_WAIT_MS = 1000;
const POLLING: Backoff = { initialMs: 5, maxMs: 100 };
/** A slow follower keeps this many files from being freed; beyond that it misses what rotation removes. */
const MAX_BACKLOG_FILES = 32;

export interface Following {
  /** Settles once the container has exited and all its output is in the log. */
  ended: Promise<void>;
  /** For the reader of a verbatim log: it removes what it has read, down to this many files. */
  maxFiles?: number;
}

/**
 * Writes the output in a CRI log, its rotated files included, to `out` without ending it. A log that is not there is
 * empty. With `follow` it goes on until the container has ended. Resolves early if `out` closes or `signal` aborts.
 */
export async function readLog(
  path: string,
  options: LogOptions,
  out: Writable,
  signal: AbortSignal,
  follow?: Following,
): Promise<void> {
  // Makes an HTTP response send its headers, though the container may be silent for hours.
  if (follow) out.write('');
  let bytesLeft = options.limitBytes ?? Number.POSITIVE_INFINITY;
  for await (const outputs of readOutput(path, options, follow && { ...follow, signal })) {
    const output = joinStreams(outputs);
    if (!(await writeAndDrain(out, output.subarray(0, bytesLeft), signal))) return;
    bytesLeft -= output.length;
    if (bytesLeft <= 0) return;
  }
}

/** The end of a log, within both limits. */
export async function logTail(path: string, { lines, bytes }: { lines: number; bytes: number }): Promise<string> {
  let tail = Buffer.alloc(0);
  for await (const outputs of readOutput(path, { tailLines: lines })) {
    tail = Buffer.concat([tail, joinStreams(outputs)]);
    tail = tail.subarray(Math.max(0, tail.length - bytes));
  }
  return tail.toString();
}

function joinStreams(outputs: Output[]): Buffer {
  return Buffer.concat(outputs.map(({ bytes }) => bytes));
}

/** The output in a CRI log and its rotated files, in batches, with the two streams told apart. */
export async function* readOutput(
  path: string,
  options: LogOptions,
  follow?: Following & { signal: AbortSignal },
): AsyncGenerator<Output[]> {
  const files = new LogFiles(path);
  const decoder = new LogDecoder(options);
  const watch = follow && new FolderWatch(dirname(path));
  let hasEnded = false;
  const end = (): void => {
    hasEnded = true;
    watch?.wake();
  };
  follow?.ended.then(end, end);
  try {
    files.discover();
    if (options.tailLines !== undefined) await files.seekToTail(options.tailLines);
    for (let quietRounds = 0; !follow?.signal.aborted; ) {
      // Noted before the read: only a read that starts after the exit is sure to see the last output.
      const isLastRound = hasEnded;
      if (follow && files.backlog < MAX_BACKLOG_FILES) files.discover();
      const chunk = await files.next();
      if (chunk === 'next-file') {
        decoder.nextFile();
        if (follow?.maxFiles) files.removeRead(follow.maxFiles - 1);
      } else if (chunk !== 'end') {
        quietRounds = 0;
        const outputs = decoder.decode(chunk);
        if (outputs.length > 0) yield outputs;
      } else if (watch && !isLastRound) {
        await watch.wait(watch.isNotified ? NOTIFIED_WAIT_MS : delayAfter(++quietRounds, POLLING), follow.signal);
      } else {
        return;
      }
    }
  } finally {
    watch?.close();
    files.close();
  }
}

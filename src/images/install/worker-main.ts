// The process that layers pass through, so that their bytes never swell the agent's memory. It reads one job from its
// standard input, and gives up when that closes.

import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { findCause } from '../../errors/causes.js';
import { errorMessage } from '../../errors/errors.js';
import type { Report } from './job.js';
import { runJob } from './run-job.js';

const PROGRESS_INTERVAL_MS = 100;

// See `createWorkerEnvironment`.
process.env.NODE_EXTRA_CA_CERTS = process.env.SKIFF_EXTRA_CA_CERTS ?? '';

const stop = new AbortController();
const input = createInterface({ input: process.stdin }).on('close', () => stop.abort());
process.stdout.on('error', () => stop.abort());

let doneBytes = 0;
let reportedAt = 0;

function report(message: Report, then?: () => void): void {
  process.stdout.write(`${JSON.stringify(message)}\n`, then);
}

function onBytes(count: number): void {
  doneBytes += count;
  if (performance.now() - reportedAt < PROGRESS_INTERVAL_MS) return;
  reportedAt = performance.now();
  report({ doneBytes });
}

const [line] = await once(input, 'line');
const outcome = await runJob(JSON.parse(line), onBytes, stop).then(
  (layers) => ({ layers }),
  (error: unknown) => ({ failure: errorMessage(error), code: findCause(error)?.code }),
);
report(outcome, () => process.exit());

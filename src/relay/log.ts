import { fstatSync, ftruncateSync, writeSync } from 'node:fs';
import { inspect } from 'node:util';

const STDERR = 2;
const MAX_LOG_BYTES = 1 << 20;

/** Writes to the relay's log, which holds only faults and starts afresh when it is full. */
export function logFault(fault: unknown): void {
  try {
    if (fstatSync(STDERR).size > MAX_LOG_BYTES) ftruncateSync(STDERR);
    const text = fault instanceof Error ? fault.stack : fault;
    writeSync(STDERR, `${new Date().toISOString()} ${typeof text === 'string' ? text : inspect(text)}\n`);
  } catch {
    // A full disk must not stop the relay.
  }
}

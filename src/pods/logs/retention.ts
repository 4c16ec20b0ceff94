import { lstat, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { sleep } from '../../time/timers.js';
import { listLogFolders } from './folders.js';

const INTERVAL_MS = 10 * 60 * 1000;

export interface RetentionOptions {
  podLogs: string;
  /** How long a pod's logs stay after the last write to any of them. */
  maxAgeMs: number;
  /** Whether the pod may still write. Its logs then stay, whatever their age. */
  isActive(podUid: string): boolean;
  log: Logger;
}

/** Removes old logs every ten minutes, until `signal` aborts. The first pass waits too, for pods to be known. */
export async function retainLogs(options: RetentionOptions, signal: AbortSignal): Promise<void> {
  for (await sleep(INTERVAL_MS, signal); !signal.aborted; await sleep(INTERVAL_MS, signal)) {
    await removeOldLogs(options, signal);
  }
}

/** One pass. A folder that cannot be removed is reported and does not hold up the others. */
export async function removeOldLogs(options: RetentionOptions, signal?: AbortSignal): Promise<void> {
  const cutoff = Date.now() - options.maxAgeMs;
  for (const { path, uid } of listLogFolders(options.podLogs)) {
    if (signal?.aborted) return;
    try {
      if (options.isActive(uid) || (await changedSince(path, cutoff))) continue;
      await rm(path, { recursive: true, force: true });
    } catch (error) {
      options.log.warn(`cannot remove the old logs in ${path}: ${errorMessage(error)}`);
    }
  }
}

async function changedSince(path: string, time: number): Promise<boolean> {
  const stats = await lstat(path);
  if (stats.mtimeMs > time) return true;
  for (const name of stats.isDirectory() ? await readdir(path) : []) {
    if (await changedSince(join(path, name), time)) return true;
  }
  return false;
}

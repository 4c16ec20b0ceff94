import { type Dir, lstatSync, opendirSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';

export interface DiskUsage {
  bytes: number;
  inodes: number;
}

/** Other work gets its turn after this many entries, about a millisecond's worth. */
const ENTRIES_AT_ONCE = 200;
/** A walk's result is reused for this many times as long as the walk took. */
const REST_PER_WALK = 20;

const recentWalks = new Map<string, { result: Promise<DiskUsage>; expiresAt: number }>();

/** Like {@link measureDiskUsage}, but shares and keeps results, so that eager callers cannot keep the agent busy. */
export function measureDiskUsageThrottled(folder: string, changedSince?: number): Promise<DiskUsage> {
  const began = performance.now();
  const known = recentWalks.get(folder);
  if (known && began < known.expiresAt) return known.result;
  const walk = {
    expiresAt: Number.POSITIVE_INFINITY,
    result: measureDiskUsage(folder, undefined, changedSince).finally(() => {
      const restMs = (performance.now() - began) * REST_PER_WALK;
      walk.expiresAt = began + restMs;
      setTimeout(() => recentWalks.get(folder) === walk && recentWalks.delete(folder), restMs).unref();
    }),
  };
  recentWalks.set(folder, walk);
  return walk.result;
}

/**
 * The disk space that a folder takes, as `du -x` counts it: links are not followed, mounts are not entered, and a file
 * with several names counts once. What is missing or cannot be read counts as nothing, and so does what
 * was last changed before the time `changedSince`.
 */
export async function measureDiskUsage(folder: string, signal?: AbortSignal, changedSince = 0): Promise<DiskUsage> {
  const total = { bytes: 0, inodes: 0 };
  const linked = new Set<number>();
  const folders: Buffer[] = [];
  let device: number | undefined;
  let entries = 0;

  const count = (path: Buffer): void => {
    const stats = tryRead(() => lstatSync(path));
    device ??= stats?.dev;
    if (!stats || stats.dev !== device || linked.has(stats.ino)) return;
    if (stats.isDirectory()) folders.push(path);
    else if (stats.nlink > 1) linked.add(stats.ino);
    if (stats.ctimeMs < changedSince) return;
    total.bytes += stats.blocks * 512;
    total.inodes += 1;
  };

  count(Buffer.from(folder));
  while (folders.length > 0 && !signal?.aborted) {
    const parent = folders.pop() as Buffer;
    for (const name of listNames(parent)) {
      count(Buffer.concat([parent, Buffer.from(`/${name}`, 'latin1')]));
      entries += 1;
      if (entries % ENTRIES_AT_ONCE === 0) await setImmediate();
    }
  }
  return total;
}

/** In Latin-1, which keeps every byte of a name that is not UTF-8. */
function* listNames(folder: Buffer): Generator<string> {
  const dir: Dir | undefined = tryRead(() => opendirSync(folder, { encoding: 'latin1' }));
  if (!dir) return;
  try {
    for (let entry = tryRead(() => dir.readSync()); entry; entry = tryRead(() => dir.readSync())) {
      yield entry.name;
    }
  } finally {
    dir.closeSync();
  }
}

/** A workload changes its files while they are counted. */
function tryRead<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

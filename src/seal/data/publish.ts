// Moves a task's outputs among the owner's data. Each file is linked into place, which copies nothing and replaces
// nothing, and its private name is removed only once the new one is durable. So any step can be repeated after a crash.
import {
  appendFileSync,
  closeSync,
  constants,
  existsSync,
  fstatSync,
  fsync,
  linkSync,
  lstatSync,
  mkdirSync,
  openSync,
  renameSync,
  rmSync,
  type Stats,
  statSync,
  writeFileSync,
} from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { promisify } from 'node:util';
import { hasCode } from '../../errors/errors.js';
import { describeError, openFolderBeneath } from '../../host/beneath.js';
import { readIfPresent } from '../../host/files.js';
import { PodRefusal } from '../../pod-api/plugin.js';
import { Semaphore } from '../../time/semaphore.js';
import type { FileDigest } from '../receipts/statement.js';
import type { MountedView } from './data-folder.js';
import {
  claim,
  findOutputs,
  hashFile,
  joinBytes,
  listFiles,
  type Output,
  type Owner,
  prepareFiles,
} from './outputs.js';

export interface PublishOptions {
  /** Free of links. */
  dataDir: string;
  views: MountedView[];
  /** Lists the files that pods of this name have published, which are the only ones that may be replaced. */
  ledger: string;
  /** Whether the machine has restarted since the task wrote, which may have cost the end of any file. */
  hasRebooted: boolean;
  /** Is told of the outputs before their private names go, after which a repeat could no longer list them. */
  record: (outputs: FileDigest[]) => Promise<void>;
}

interface Batch {
  view: MountedView;
  staging: string;
  owner: Owner;
  outputs: Output[];
}

/** What becomes of a file whose place is taken: it is `there` already, is an `unchanged` input, or may `replace`. */
type Exceptions = Map<Output, 'there' | 'unchanged' | 'replace'>;

/** Marks private files as being whole on the disk. */
const FLUSHED = 'flushed';
/** A new folder has this odd mode until it has its owner, so that a repeat can tell it from one of the owner's. */
const UNCLAIMED_MODE = 0o1700;
const OPEN_FOLDER = constants.O_RDONLY | constants.O_DIRECTORY | constants.O_NOFOLLOW;
/** No retry mends these. */
const LASTING_FAULTS = ['ENAMETOOLONG', 'EACCES', 'EPERM', 'EROFS', 'EXDEV', 'ELOOP', 'ENOTDIR', 'ENOENT', 'EEXIST'];
const flush = promisify(fsync);

/** Held from the search for clashes to the last link, so that two tasks cannot both find a name free. */
const linking = new Semaphore(1);

/** Returns the paths that it did not publish. Fails with a `PodRefusal`, having published nothing, for a clash. */
export async function publishOutputs(options: PublishOptions): Promise<string[]> {
  const { batches, skipped } = await refuseIfLasting(() => prepare(options));
  const exceptions: Exceptions = new Map();
  const files = batches.flatMap(({ outputs }) => listFiles(outputs));
  const flushes: Promise<void>[] = [];
  await refuseIfLasting(() =>
    linking.take(async () => {
      const own = new Set(readIfPresent(options.ledger)?.split('\n'));
      for (const batch of batches)
        await inFolder(openData(options, batch), (folder) =>
          findClashes(folder, batch.outputs, { batch, own, exceptions }),
        );
      const fresh = files.filter((file) => exceptions.get(file) !== 'unchanged');
      if (fresh.length > 0)
        appendFileSync(options.ledger, fresh.map((file) => `\n${identify(file.path, file.stats)}`).join(''));
      for (const batch of batches) {
        const folder = openData(options, batch);
        await link(folder, batch.outputs, batch, exceptions).catch((error: unknown) => {
          closeSync(folder);
          throw error;
        });
        flushes.push(inFolder(folder, flush));
      }
    }),
  );
  const published = files.filter((file) => exceptions.get(file) !== 'unchanged');
  const digests = published.map(({ path, sha256 = '', stats }) => ({
    name: path,
    digest: { sha256 },
    size: stats.size,
  }));
  await Promise.all([...flushes, options.record(digests)]);
  for (const [index, { source }] of files.entries()) {
    rmSync(source);
    if (index % 1000 === 999) await setImmediate();
  }
  return skipped;
}

async function prepare({
  dataDir,
  views,
  hasRebooted,
}: PublishOptions): Promise<{ batches: Batch[]; skipped: string[] }> {
  const batches: Batch[] = [];
  const skipped: string[] = [];
  for (const view of views) {
    const { staging } = view;
    if (!staging) continue;
    if (hasRebooted && !existsSync(join(staging, FLUSHED)))
      throw new PodRefusal('OutputsLost', "The machine restarted before the task's outputs were on its disk.");
    const found = await findOutputs(view, views);
    const owner = statSync(join(dataDir, view.path));
    await prepareFiles(listFiles(found.outputs), owner, staging);
    writeFileSync(join(staging, FLUSHED), '');
    batches.push({ view, staging, owner, outputs: found.outputs });
    skipped.push(...found.skipped);
  }
  return { batches: batches.filter(({ outputs }) => outputs.length > 0), skipped };
}

async function findClashes(
  folder: number,
  outputs: Output[],
  context: { batch: Batch; own: Set<string>; exceptions: Exceptions },
): Promise<void> {
  const { batch, own, exceptions } = context;
  for (const [index, output] of outputs.entries()) {
    if (index % 1000 === 999) await setImmediate();
    const { path, stats, children } = output;
    const target = locateIn(folder, output);
    const existing = lstatSync(target, { throwIfNoEntry: false });
    if (!existing) continue;
    const areFiles = existing.isFile() && !children;
    if (children && existing.isDirectory())
      await inFolder(openSync(target, OPEN_FOLDER), (inner) => findClashes(inner, children, context));
    else if (areFiles && existing.ino === stats.ino) exceptions.set(output, 'there');
    else if (areFiles && own.has(identify(path, existing))) exceptions.set(output, 'replace');
    // overlayfs copies a file that is merely opened for writing.
    else if (areFiles && batch.view.access === 'overlay' && (await hasContent(target, output)))
      exceptions.set(output, 'unchanged');
    else throw new OutputClash(path);
  }
}

async function link(folder: number, outputs: Output[], batch: Batch, exceptions: Exceptions): Promise<void> {
  for (const [index, output] of outputs.entries()) {
    if (index % 1000 === 999) await setImmediate();
    const { source, stats, children } = output;
    const target = locateIn(folder, output);
    if (children) {
      if (!lstatSync(target, { throwIfNoEntry: false })) mkdirSync(target, UNCLAIMED_MODE);
      await inFolder(openSync(target, OPEN_FOLDER), async (inner) => {
        if ((fstatSync(inner).mode & 0o1777) === UNCLAIMED_MODE)
          claim(Buffer.from(`/proc/self/fd/${inner}/.`), stats, batch.owner);
        await link(inner, children, batch, exceptions);
        await flush(inner);
      });
    } else if (exceptions.get(output) === 'replace') {
      const spare = join(batch.staging, 'replacement');
      rmSync(spare, { force: true });
      linkSync(source, spare);
      renameSync(spare, target);
    } else if (!exceptions.has(output)) {
      linkSync(source, target);
    }
  }
}

/** Fails a pod whose output has the name of something that is not its own. */
export class OutputClash extends PodRefusal {
  readonly path: string;

  constructor(path: string) {
    super(
      'OutputClash',
      `The task's output ${JSON.stringify(path)} would replace what is there, so none was published.`,
    );
    this.path = path;
  }
}

function openData({ dataDir }: PublishOptions, { view }: Batch): number {
  return openFolderBeneath(dataDir, view.path);
}

/** By its open folder, since a task with the right to write may be moving things about. */
function locateIn(folder: number, { name }: Output): Buffer {
  return joinBytes(`/proc/self/fd/${folder}`, name);
}

async function inFolder(folder: number, work: (folder: number) => Promise<void>): Promise<void> {
  try {
    await work(folder);
  } finally {
    closeSync(folder);
  }
}

/** A file that the owner has since changed or replaced is the owner's. */
function identify(path: string, { ino, size, mtimeMs }: Stats): string {
  return JSON.stringify([path, ino, size, mtimeMs]);
}

async function hasContent(path: Buffer, { stats, sha256 }: Output): Promise<boolean> {
  const handle = await open(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  try {
    return (await handle.stat()).size === stats.size && (await hashFile(handle, stats.size)) === sha256;
  } finally {
    await handle.close();
  }
}

async function refuseIfLasting<T>(work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    // The system's message names a file, which the task chose. The control plane may get to read this one.
    if (hasCode(error, ...LASTING_FAULTS))
      throw new PodRefusal('OutputsRefused', `The task's outputs cannot be published: ${describeError(error)}.`);
    throw error instanceof PodRefusal
      ? error
      : new Error(`cannot publish the task's outputs yet: ${describeError(error)}`);
  }
}

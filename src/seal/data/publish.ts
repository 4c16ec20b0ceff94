// Moves a task's outputs among the owner's data, all or none. Each file is linked into place, which copies nothing and
// replaces nothing. Until the manifest is written, those links can be made again or taken back; private names go last.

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
  rmdirSync,
  rmSync,
  type Stats,
  statSync,
  unlinkSync,
  writeFileSync,
} from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { hasCode } from '../../errors/errors.js';
import { describeError, openFolderBeneath } from '../../host/beneath.js';
import { publishFile, readIfPresent } from '../../host/files.js';
import { readJson } from '../../host/json.js';
import { sha256 } from '../../host/sha256.js';
import { PodRefusal } from '../../pod-api/plugin.js';
import { Semaphore } from '../../time/semaphore.js';
import type { FileDigest } from '../receipts/statement.js';
import type { MountedView } from './data-folder.js';
import {
  claim,
  countFolders,
  findOutputs,
  flushFileSystem,
  hashFile,
  joinBytes,
  listFiles,
  MAX_SINGLE_FLUSHES,
  type Output,
  type OutputStats,
  prepareFiles,
  shareEventLoop,
} from './outputs.js';

export interface PublishOptions {
  /** Free of links. */
  dataDir: string;
  views: MountedView[];
  /** A file that lists what pods of this name have published, which is all that may be replaced. */
  ledger: string;
  /** A file that is written once every output is in place, and lasts as long as the pod. */
  manifest: string;
  /** Whether the machine has restarted since the task wrote, which may have cost the end of any file. */
  hasRebooted: boolean;
  /** Must make the outputs' list durable, since the manifest is not, and their private names go next. */
  record: (outputs: FileDigest[]) => Promise<void>;
}

interface Manifest {
  outputs: FileDigest[];
  skipped: string[];
}

/** What one view holds. */
interface Batch {
  dataDir: string;
  view: MountedView;
  staging: string;
  outputs: Output[];
  skipped: string[];
}

/** `target` is the output's place in the data. */
interface Visitor {
  file?(output: Output, target: Buffer): Promise<void> | void;
  /** Returns whether to go in. */
  enter(output: Output, target: Buffer): boolean;
  leave?(output: Output, target: Buffer, folder: number): Promise<void> | void;
}

/** What becomes of a file whose place is taken: it is `there` already, is an `unchanged` input, or may `replace`. */
type Exceptions = Map<Output, 'there' | 'unchanged' | 'replace'>;

/** Marks private files as being whole on the disk. None is linked before that. */
const FLUSHED = 'flushed';
/** A new folder has this odd mode until it has its owner, so that a repeat can tell it from one of the owner's. */
const UNCLAIMED_MODE = 0o1700;
const OPEN_FOLDER = constants.O_RDONLY | constants.O_DIRECTORY | constants.O_NOFOLLOW;
/** No retry mends these. */
const LASTING_FAULTS = ['ENAMETOOLONG', 'EACCES', 'EPERM', 'EROFS', 'EXDEV', 'ELOOP', 'ENOTDIR', 'ENOENT', 'EEXIST'];

const flush = promisify(fsync);
/** Held from the search for clashes to the last link, so that two tasks cannot both find a name free. */
const linking = new Semaphore(1);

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

/**
 * Returns the paths that are never published, such as links. Safe to repeat after any failure or crash, except a
 * `PodRefusal`, which no repeat would mend and which leaves the data as it was.
 */
export async function publishOutputs(options: PublishOptions): Promise<string[]> {
  const earlier = readJson<Manifest>(options.manifest);
  if (earlier) {
    await options.record(earlier.outputs);
    return earlier.skipped;
  }
  const batches = await prepare(options).catch(explainFailure);
  const published = await place(batches, options.ledger).catch(async (error: unknown) => {
    await withdraw(batches).catch(explainFailure);
    return explainFailure(error);
  });
  const manifest: Manifest = {
    outputs: published.map(({ path, sha256 = '', stats }) => ({ name: path, digest: { sha256 }, size: stats.size })),
    skipped: batches.flatMap(({ skipped }) => skipped),
  };
  if (batches.length > 0) publishFile(options.manifest, JSON.stringify(manifest));
  await options.record(manifest.outputs);
  for (const { source } of batches.flatMap(({ outputs }) => listFiles(outputs))) {
    unlinkSync(source);
    await shareEventLoop();
  }
  return manifest.skipped;
}

/** Whether every output is in place, and stays there whatever becomes of the pod. */
export function hasPublished(manifest: string): boolean {
  return readJson(manifest) !== undefined;
}

/** For a pod that has failed: takes back what an agent that died while it was publishing has left in the data. */
export async function withdrawOutputs({ dataDir, views }: Pick<PublishOptions, 'dataDir' | 'views'>): Promise<void> {
  const begun = views.filter(({ staging }) => staging && existsSync(join(staging, FLUSHED)));
  await findBatches(dataDir, begun, views).then(withdraw, ignoreLasting);
}

async function findBatches(dataDir: string, wanted: MountedView[], views: MountedView[]): Promise<Batch[]> {
  const batches: Batch[] = [];
  for (const view of wanted)
    if (view.staging) batches.push({ dataDir, view, staging: view.staging, ...(await findOutputs(view, views)) });
  return batches;
}

async function prepare({ dataDir, views, hasRebooted }: PublishOptions): Promise<Batch[]> {
  if (hasRebooted && views.some(({ staging }) => staging && !existsSync(join(staging, FLUSHED))))
    throw new PodRefusal('OutputsLost', "The machine restarted before the task's outputs were on its disk.");
  const batches = await findBatches(dataDir, views, views);
  for (const { view, staging, outputs } of batches) {
    await prepareFiles(listFiles(outputs), statSync(join(dataDir, view.path)), staging);
    writeFileSync(join(staging, FLUSHED), '');
  }
  return batches;
}

/** Returns the files that are now the task's in the data, once their names are durable. */
async function place(all: Batch[], ledger: string): Promise<Output[]> {
  const batches = all.filter(({ outputs }) => outputs.length > 0);
  if (batches.length === 0) return [];
  const published = await linking.take(async () => {
    const own = new Set(readIfPresent(ledger)?.split('\n'));
    const exceptions: Exceptions = new Map();
    for (const batch of batches) await findClashes(batch, own, exceptions);
    const files = batches
      .flatMap(({ outputs }) => listFiles(outputs))
      .filter((file) => exceptions.get(file) !== 'unchanged');
    const entries = files.map(({ path, stats }) => identify(path, stats)).filter((entry) => !own.has(entry));
    if (entries.length > 0) appendFileSync(ledger, `\n${entries.join('\n')}`);
    for (const batch of batches) await link(batch, exceptions);
    return files;
  });
  for (const batch of batches) await finishFolders(batch);
  return published;
}

function findClashes(batch: Batch, own: Set<string>, exceptions: Exceptions): Promise<void> {
  return walk(batch, {
    async file(output, target) {
      const existing = examine(target);
      if (!existing) return;
      if (!existing.isFile()) throw new OutputClash(output.path);
      if (isSameFile(existing, output.stats)) exceptions.set(output, 'there');
      else if (own.has(identify(output.path, existing))) exceptions.set(output, 'replace');
      // overlayfs copies a file that is merely opened for writing.
      else if (batch.view.access === 'overlay' && (await hasContent(target, output)))
        exceptions.set(output, 'unchanged');
      else throw new OutputClash(output.path);
    },
    enter({ path }, target) {
      const existing = examine(target);
      if (existing && !existing.isDirectory()) throw new OutputClash(path);
      return existing !== undefined;
    },
  });
}

function link(batch: Batch, exceptions: Exceptions): Promise<void> {
  return walk(batch, {
    file(output, target) {
      if (!exceptions.has(output)) linkSync(output.source, target);
      if (exceptions.get(output) !== 'replace') return;
      const [replaced, spare] = [locateReplaced(batch, output), join(batch.staging, 'replacement')];
      for (const path of [replaced, spare]) rmSync(path, { force: true });
      linkSync(target, replaced);
      linkSync(output.source, spare);
      renameSync(spare, target);
    },
    enter(_, target) {
      if (!examine(target)) mkdirSync(target, UNCLAIMED_MODE);
      return true;
    },
  });
}

/** Gives new folders their owner, and makes the names in every folder durable. */
async function finishFolders(batch: Batch): Promise<void> {
  const flushesEach = countFolders(batch.outputs) <= MAX_SINGLE_FLUSHES;
  await inTopFolder(batch, async (top) => {
    const owner = fstatSync(top);
    await walkFolder(top, batch.outputs, {
      enter: isFolder,
      async leave(output, _, folder) {
        if (isUnclaimed(folder)) claim(Buffer.from(`/proc/self/fd/${folder}/.`), output, owner);
        if (flushesEach) await flush(folder);
      },
    });
    await (flushesEach ? flush(top) : flushFileSystem(batch.staging));
  });
}

/** It loses nothing, since it removes only second names of the private files, and empty folders. */
async function withdraw(batches: Batch[]): Promise<void> {
  const withdrawBatch = (batch: Batch): Promise<void> =>
    walk(batch, {
      file(output, target) {
        const existing = examine(target);
        if (!existing || !isSameFile(existing, output.stats)) return;
        const replaced = locateReplaced(batch, output);
        if (existsSync(replaced)) renameSync(replaced, target);
        else rmSync(target);
      },
      enter: isFolder,
      leave(_, target, folder) {
        try {
          if (isUnclaimed(folder)) rmdirSync(target);
        } catch (error) {
          if (!hasCode(error, 'ENOTEMPTY')) throw error;
        }
      },
    });
  // Linking goes in the same order, so it got no further than a lasting fault.
  for (const batch of batches) await linking.take(() => withdrawBatch(batch)).catch(ignoreLasting);
}

function walk(batch: Batch, visitor: Visitor): Promise<void> {
  return inTopFolder(batch, (top) => walkFolder(top, batch.outputs, visitor));
}

/** It goes by open folders, since a task with the right to write may be moving things about. */
async function walkFolder(folder: number, outputs: Output[], visitor: Visitor): Promise<void> {
  for (const output of outputs) {
    const { name, children } = output;
    const target = joinBytes(`/proc/self/fd/${folder}`, name);
    if (!children) await visitor.file?.(output, target);
    else if (visitor.enter(output, target))
      await inFolder(openSync(target, OPEN_FOLDER), async (inner) => {
        await walkFolder(inner, children, visitor);
        await visitor.leave?.(output, target, inner);
      });
    await shareEventLoop();
  }
}

async function inTopFolder({ dataDir, view }: Batch, work: (folder: number) => Promise<void>): Promise<void> {
  await inFolder(openFolderBeneath(dataDir, view.path), work);
}

async function inFolder(folder: number, work: (folder: number) => Promise<void>): Promise<void> {
  try {
    await work(folder);
  } finally {
    closeSync(folder);
  }
}

function examine(target: Buffer): Stats | undefined {
  return lstatSync(target, { throwIfNoEntry: false });
}

function isFolder(_: Output, target: Buffer): boolean {
  return examine(target)?.isDirectory() === true;
}

function isSameFile(a: Stats, b: OutputStats): boolean {
  return a.dev === b.dev && a.ino === b.ino;
}

function isUnclaimed(folder: number): boolean {
  return (fstatSync(folder).mode & 0o1777) === UNCLAIMED_MODE;
}

/** Where the file that an output replaces is kept, so that it can be put back. */
function locateReplaced({ staging }: Batch, { stats, path }: Output): string {
  return join(staging, `replaced-${sha256(identify(path, stats))}`);
}

/** A file that the owner has since changed or replaced is the owner's. */
function identify(path: string, { ino, size, mtimeMs }: OutputStats): string {
  return JSON.stringify([path, ino, size, mtimeMs]);
}

async function hasContent(path: Buffer, output: Output): Promise<boolean> {
  const { size } = output.stats;
  const handle = await open(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  try {
    return (await handle.stat()).size === size && (await hashFile(handle, size)) === output.sha256;
  } finally {
    await handle.close();
  }
}

function ignoreLasting(error: unknown): void {
  if (!hasCode(error, ...LASTING_FAULTS)) throw error;
}

/** The system's message names a file, which the task chose. The control plane may get to read these. */
function explainFailure(error: unknown): never {
  if (error instanceof PodRefusal) throw error;
  if (hasCode(error, ...LASTING_FAULTS))
    throw new PodRefusal('OutputsRefused', `The task's outputs cannot be published: ${describeError(error)}.`);
  throw new Error(`cannot publish the task's outputs yet: ${describeError(error)}`);
}

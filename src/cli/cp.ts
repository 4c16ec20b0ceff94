// Copies through the container's own tar, as kubectl does, so the copy has the container's rights and view of its files.
import { lstatSync, realpathSync, statSync } from 'node:fs';
import { basename, dirname, join, relative, resolve } from 'node:path';
import { PassThrough, type Readable, type Writable } from 'node:stream';
import type { Command } from 'commander';
import { create, type ReadEntry, Unpack } from 'tar';
import { errorMessage, UsageError, UserError } from '../errors/errors.js';
import type { PodView } from '../pod-api/runner.js';
import { connectToAgent, withExamples } from './command.js';
import { execInContainer } from './exec.js';
import { warn } from './output.js';
import { parsePodName, selectContainer, selectPod } from './select-pod.js';

/** Runs a command in the container. Fails with what it printed on standard error, unless it exits with 0. */
type Exec = (argv: string[], streams?: { stdin?: Readable; stdout?: Writable }) => Promise<void>;

const MAX_COMPLAINT_LENGTH = 4096;

export function define(command: Command): void {
  command
    .argument('<source>', 'a file or folder: PATH on this machine, or POD:PATH')
    .argument('<destination>', 'its new name, or an existing folder to put it in')
    .option('-n, --namespace <name>', "the pod's namespace; needed only if its name is not unique")
    .option('-c, --container <name>', 'which container; the first unless given')
    .action(async (source: string, destination: string, options: { namespace?: string; container?: string }) => {
      const [from, to] = [parseLocation(source), parseLocation(destination)];
      const pod = from.pod ?? to.pod;
      if (!pod || (from.pod && to.pod)) {
        throw new UsageError('write exactly one side as POD:PATH; start a local path that has a colon with ./');
      }
      if (!from.path || !to.path) throw new UsageError('a path is empty; write POD:PATH, such as web:/tmp/report.csv');
      const agent = await connectToAgent(command);
      const view = selectPod(parsePodName(pod, options.namespace), await agent.json<PodView[]>('/pods'));
      const target = { uid: view.pod.metadata.uid, container: selectContainer(view, options.container) };
      const exec: Exec = async (argv, streams) => {
        let complaint = '';
        const stderr = new PassThrough().on('data', (text) => {
          if (complaint.length < MAX_COMPLAINT_LENGTH) complaint += text;
        });
        const stdout = new PassThrough().resume();
        const code = await execInContainer(agent, target, argv, { stdout, stderr, tty: false, ...streams }).catch(
          (cause: unknown) => {
            throw new UserError(`${errorMessage(cause)} (copying needs a running container that has tar)`, { cause });
          },
        );
        if (code !== 0) throw new UserError(complaint.trim() || `${argv[0]} exited with code ${code}`);
      };
      await (from.pod ? download : upload)(exec, from.path, to.path).catch((cause: unknown) => {
        throw new UserError(`cannot copy ${source} to ${destination}: ${errorMessage(cause)}`, { cause });
      });
    });
  withExamples(command, 'agent cp data.csv web:/tmp', 'agent cp alice/task-0:/work/out ./out -c engine');
}

function parseLocation(word: string): { pod?: string; path: string } {
  const [, pod, path = word] = /^([^:./][^:]*):(.*)$/s.exec(word) ?? [];
  // As with cp(1), the copy of `..` is not named `..`, which would put it outside the destination.
  return { pod, path: basename(path) === '..' ? `${path}/.` : path };
}

async function upload(exec: Exec, source: string, destination: string): Promise<void> {
  lstatSync(source);
  const isFolder = await exec(['test', '-d', destination]).then(
    () => true,
    () => false,
  );
  const target = getTarget(source, destination, isFolder);
  const rename = createRenamer(source, target);
  const archive = create(
    {
      cwd: dirname(source),
      portable: true,
      strict: true,
      // A second name of a file is copied as a file, since the first has been renamed.
      linkCache: Object.assign(new Map(), { get: () => undefined }),
      onWriteEntry: (entry) => {
        entry.path = rename(entry.path);
      },
    },
    [`./${basename(source)}`],
  );
  const stdin = new PassThrough();
  archive.pipe(stdin);
  const unreadable = new Promise((_, reject) => archive.on('error', reject));
  await Promise.race([exec(['tar', '-xf', '-', '-C', dirname(target)], { stdin }), unreadable]);
}

/** The archive is the workload's, so only plain files and folders are taken from it, and only beneath the target. */
async function download(exec: Exec, source: string, destination: string): Promise<void> {
  const isFolder = statSync(destination, { throwIfNoEntry: false })?.isDirectory() ?? false;
  const target = resolve(getTarget(source, isFolder ? realpathSync(destination) : destination, isFolder));
  if (!statSync(dirname(target), { throwIfNoEntry: false })) {
    throw new UserError(`the folder ${dirname(target)} does not exist`);
  }
  const rename = createRenamer(source, target);
  const isBeneath = (path: string): boolean => !`${relative(basename(source), path)}/`.startsWith('../');
  const accept = (entry: ReadEntry): boolean => {
    const { type, path, linkpath = '' } = entry;
    const isPlain = type === 'File' || type === 'Directory' || (type === 'Link' && isBeneath(linkpath));
    if (!isPlain || !isBeneath(path)) {
      warn(`left out ${path}, which is not a plain file or folder of the source`);
      return false;
    }
    entry.path = rename(path);
    const here = join(dirname(target), entry.path);
    if (type === 'Directory' && statSync(here, { throwIfNoEntry: false })?.isDirectory() === false) {
      unpack.abort(new UserError(`${here} is a file, and would be replaced by a folder`));
      return false;
    }
    if (type === 'Link') entry.linkpath = rename(linkpath);
    entry.mode = (entry.mode ?? 0o644) & 0o777;
    return true;
  };
  const unpack: Unpack = new Unpack({
    cwd: dirname(target),
    preserveOwner: false,
    strict: true,
    filter: (_, entry) => accept(entry as ReadEntry),
  });
  const written = new Promise((done, reject) => unpack.on('close', done).on('error', reject));
  const stdout = new PassThrough();
  stdout.pipe(unpack);
  const sent = exec(['tar', '-cf', '-', '-C', dirname(source), `./${basename(source)}`], { stdout });
  await Promise.all([sent.then(() => stdout.end()), written]);
}

/** As with cp(1), a copy goes into a folder that exists, and `folder/.` means that folder's contents. */
function getTarget(source: string, destination: string, isFolder: boolean): string {
  if (isFolder) return join(destination, basename(source));
  if (destination.endsWith('/')) throw new UserError(`the folder ${destination} does not exist`);
  return destination;
}

/** Turns a path in the source's archive into one from the target's parent folder. */
function createRenamer(source: string, target: string): (path: string) => string {
  return (path) => join(basename(target), relative(basename(source), path));
}

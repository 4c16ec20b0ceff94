// The commands that bring images to the node and take them away.

import { createWriteStream, lstatSync, renameSync, rmSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import type { Command } from 'commander';
import { errorMessage, UsageError, UserError } from '../../errors/errors.js';
import type { PullOptions, RegistryLogin } from '../../images/contract.js';
import { parseReference } from '../../images/reference.js';
import { parseLoginPair } from '../../images/registry/docker-config.js';
import { abortOnInterrupt } from '../command.js';
import { formatSize, printData, withJson } from '../output.js';
import { findImage, resolvePullName } from './names.js';
import { addSubcommand, withImageBackend } from './subcommand.js';

export function defineTransfers(image: Command): void {
  const load = withJson(addSubcommand(image, 'load', 'add the images of an archive or an OCI layout', '-i app.tar.gz'))
    .argument('[file]', 'the same as --input')
    .option('-i, --input <file>', 'a file or folder; standard input unless given')
    .action((file: string | undefined, { input = file ?? '-' }: { input?: string }) => {
      if (input === '-' && process.stdin.isTTY) throw new UsageError('name an archive with --input, or pipe one in');
      return withImageBackend(load, async (backend) => {
        const loaded = await withProgress('Loading', (options) => {
          options.signal?.addEventListener('abort', () => process.stdin.destroy());
          return backend.load(input === '-' ? process.stdin : input, options);
        });
        const lines = loaded.flatMap(({ id, tags }) => (tags.length > 0 ? tags.map((tag) => `${tag} ${id}`) : [id]));
        printData(load, loaded, () => lines.map((line) => `Loaded ${line}`).join('\n'));
      });
    });

  const save = addSubcommand(
    image,
    'save',
    'write images to an archive that Docker, skopeo and containerd read',
    'app:1 -o app.tar',
  )
    .argument('<images...>')
    .option('-o, --output <file>', 'standard output unless given')
    .action((names: string[], { output = '-' }: { output?: string }) => {
      if (output === '-' && process.stdout.isTTY) throw new UsageError('name a file with --output, or use a pipe');
      return withImageBackend(save, async (backend, config) => {
        const found = await Promise.all(names.map((name) => findImage(backend, name, config)));
        await withProgress('Saving', async (options) => {
          const archive = await backend.save(
            found.map(({ reference }) => reference),
            options,
          );
          const { signal } = options;
          await (output === '-'
            ? pipeline(archive, process.stdout, { end: false, signal })
            : writeWhole(archive, output, signal));
        });
      });
    });

  const pull = withJson(addSubcommand(image, 'pull', 'fetch an image from its registry', 'registry.example/team/app:1'))
    .argument('<image>')
    .option('-c, --creds <user:password>', 'a login; with the user alone, the password is read from standard input')
    .action(async (name: string, { creds }: { creds?: string }) => {
      const login = creds === undefined ? undefined : await readLogin(creds);
      return withImageBackend(pull, async (backend, config) => {
        const { full } = parseReference(resolvePullName(name, config));
        const pulled = await withProgress('Pulling', (options) =>
          backend.pull(full, { ...options, login, kept: login && true }),
        ).catch((cause: unknown) => {
          throw new UserError(`cannot pull ${full}: ${errorMessage(cause)}`, { cause });
        });
        await backend.flush();
        printData(pull, pulled, ({ id }) => `Pulled ${full} ${id}`);
      });
    });
}

async function readLogin(creds: string): Promise<RegistryLogin> {
  const login = parseLoginPair(creds);
  if (login) return login;
  if (process.stdin.isTTY) throw new UsageError('--creds takes USER:PASSWORD, or USER with the password piped in');
  return { username: creds, password: (await text(process.stdin)).replace(/\r?\n$/, '') };
}

/** A save that fails leaves an earlier file as it was. Devices, pipes and links are written in place. */
async function writeWhole(content: AsyncIterable<Buffer>, path: string, signal?: AbortSignal): Promise<void> {
  const isPlain = lstatSync(path, { throwIfNoEntry: false })?.isFile() ?? true;
  const draft = isPlain ? `${path}.${process.pid}.draft` : path;
  try {
    await pipeline(content, createWriteStream(draft, { mode: 0o600, flush: isPlain }), { signal });
    if (isPlain) renameSync(draft, path);
  } catch (cause) {
    if (isPlain) rmSync(draft, { force: true });
    throw new UserError(`cannot save to ${path}: ${errorMessage(cause)}`, { cause });
  }
}

/** Runs a transfer that Ctrl-C ends cleanly, with a bar on standard error if that is a terminal. */
async function withProgress<T>(label: string, work: (options: PullOptions) => Promise<T>): Promise<T> {
  const signal = abortOnInterrupt();
  const Bar = process.stderr.isTTY ? (await import('cli-progress')).default.SingleBar : undefined;
  const bar =
    Bar &&
    new Bar({ format: `${label} [{bar}] {percentage}%  {sizes}`, clearOnComplete: true, linewrap: true, barsize: 30 });
  try {
    return await work({
      signal,
      onProgress({ doneBytes, totalBytes }) {
        const sizes = `${formatSize(doneBytes)} of ${formatSize(totalBytes)}`;
        if (doneBytes === 0) bar?.start(totalBytes, 0, { sizes });
        else bar?.update(doneBytes, { sizes });
      },
    });
  } catch (error) {
    throw signal.aborted ? new Error(`stopped by ${signal.reason}`) : error;
  } finally {
    bar?.stop();
  }
}

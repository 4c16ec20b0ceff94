import { mkdirSync, readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import type { Command } from 'commander';
import { errorMessage, UserError } from '../../errors/errors.js';
import { listIfPresent } from '../../host/files.js';
import { filterUnused } from '../../images/collection.js';
import { type Image, type ImageConfig } from '../../images/contract.js';
import { getDigestHex } from '../../images/oci/digest.js';
import { parseConfiguration } from '../../images/oci/documents.js';
import { isHostPlatform, wrongPlatformError } from '../../images/oci/platform.js';
import { parseTagged, tryParseReference } from '../../images/reference.js';
import { withExamples } from '../command.js';
import { formatSize, print, printData, table, withJson } from '../output.js';
import { findImage } from './names.js';
import { addSubcommand, withImageBackend } from './subcommand.js';
import { defineTransfers } from './transfer.js';

export function define(image: Command): void {
  withExamples(image, 'agent image load -i app.tar', 'agent image ls');
  defineTransfers(image);
  defineNaming(image);
  defineRemovals(image);
  defineMount(image);
}

function defineNaming(image: Command): void {
  const ls = withJson(addSubcommand(image, 'ls', 'list the images', '').alias('list')).action(() =>
    withImageBackend(ls, async (backend) => printData(ls, await backend.list(), formatImageTable)),
  );

  const tag = addSubcommand(image, 'tag', 'give an image another name', 'app:1 registry.example/team/app:1')
    .argument('<image>')
    .argument('<name>')
    .action((source: string, name: string) =>
      withImageBackend(tag, async (backend, config) => {
        const found = await findImage(backend, source, config);
        await backend.tag(found.reference, name);
        print(`Tagged ${parseTagged(name).full} ${found.image.id}`);
      }),
    );

  const builtin = addSubcommand(image, 'builtin', "register an image that runs this machine's own programs", 'tools:1')
    .argument('<name>')
    .option('-m, --manifest <file>', 'JSON with a "config" of Entrypoint, Cmd, Env, WorkingDir and User')
    .action((name: string, { manifest }: { manifest?: string }) =>
      withImageBackend(builtin, async (backend) => {
        const { id } = await backend.addBuiltin({ name, config: manifest ? readManifest(manifest) : undefined });
        print(`Registered ${parseTagged(name).full} ${id}`);
      }),
    );
}

function defineRemovals(image: Command): void {
  const rm = addSubcommand(image, 'rm', 'remove names, or images by their IDs; containers keep running', 'app:1 3f2a9c')
    .argument('<images...>')
    .action((names: string[]) =>
      withImageBackend(rm, async (backend, config) => {
        const faults: string[] = [];
        for (const name of names) {
          try {
            const { reference } = await findImage(backend, name, config);
            await backend.remove(reference);
            print(`Removed ${reference}`);
          } catch (error) {
            faults.push(errorMessage(error));
          }
        }
        if (faults.length > 0) throw new UserError(faults.join('\n'));
      }),
    );

  const prune = withJson(addSubcommand(image, 'prune', 'remove the pulled images that no container uses', ''))
    .option('--untagged', 'also remove loaded images that have no tag, such as those that a later load replaced')
    .action(({ untagged }: { untagged?: true }) =>
      withImageBackend(prune, async (backend) => {
        const unused = filterUnused(await backend.list(), await backend.inUse());
        const removed = unused.filter(({ pinned, tags }) => !pinned || (untagged && tags.length === 0));
        for (const { id } of removed) await backend.remove(id);
        const lines = removed.map(({ id, tags }) => `Removed ${tags.join(', ') || id}`);
        printData(prune, removed, () => lines.join('\n') || 'Nothing to remove.');
      }),
    );
}

function defineMount(image: Command): void {
  const mount = addSubcommand(
    image,
    'mount',
    "copy an image's files into a new or empty folder",
    'any app:1 ./app-root',
  )
    .argument('<id>', "ignored; Kuscia's scripts give one")
    .argument('<image>')
    .argument('<folder>')
    .action((_: string, name: string, folder: string) =>
      withImageBackend(mount, async (backend, config) => {
        if (listIfPresent(folder).length > 0) throw new UserError(`${folder} is not empty; name a new or empty folder`);
        const { reference } = await findImage(backend, name, config);
        mkdirSync(folder, { recursive: true });
        await backend.copyImage(reference, resolve(folder));
        print(`Copied ${reference} to ${folder}`);
      }),
    );
}

function readManifest(path: string): ImageConfig {
  try {
    const configuration = parseConfiguration(readFileSync(path));
    if (!isHostPlatform(configuration)) throw wrongPlatformError([configuration]);
    return configuration.config;
  } catch (cause) {
    throw new UserError(`cannot use ${path}: ${errorMessage(cause)}`, { cause });
  }
}

/** Kuscia's columns. Its scripts drop the first line, and read the first two words of the others. */
function formatImageTable(images: Image[]): string {
  const rows = images.flatMap(({ id, tags, digests, sizeBytes }) =>
    (tags.length > 0 ? tags : [digests[0] ?? '']).map((text) => {
      const { name = '<none>', tag = '<none>' } = tryParseReference(text) ?? {};
      return [name, tag, getDigestHex(id).slice(0, 12), formatSize(sizeBytes)];
    }),
  );
  rows.sort((a, b) => a.join(' ').localeCompare(b.join(' '), 'en', { numeric: true }));
  return table([['REPOSITORY', 'TAG', 'IMAGE ID', 'SIZE'], ...rows]);
}

// What `docker save` writes: a manifest.json since Docker 1.10, and before that only a chain of folders.
import { createReadStream } from 'node:fs';
import { UserError } from '../../errors/errors.js';
import { decompress } from '../install/decompress.js';
import type { LayerFile } from '../install/job.js';
import type { OfferedImage } from '../install/plan.js';
import { checkDigest, Digester, digestOf } from '../oci/digest.js';
import { fieldsOf, MAX_LAYERS, parseJson, textOf, textsOf } from '../oci/documents.js';
import { parseTagged } from '../reference.js';
import type { ArchiveFiles } from './files.js';

/** `entries` is the content of manifest.json. */
export function imagesInDockerArchive(files: ArchiveFiles, entries: unknown[]): OfferedImage[] {
  return entries.map((entry) => {
    const { Config, RepoTags, Layers } = fieldsOf(entry);
    const configPath = textOf(Config);
    if (!configPath) throw new UserError('its manifest.json names no configuration');
    const config = files.read(configPath);
    const id = digestOf(config);
    checkDigest(
      "the image's configuration",
      id,
      digestInName(configPath, /(?:^|sha256[:/])(\w{64})(?:\.json)?$/) ?? id,
    );
    return {
      tags: (textsOf(RepoTags, 'RepoTags in manifest.json') ?? []).map((tag) => parseTagged(tag).full),
      digests: [],
      config,
      layers: (textsOf(Layers, 'Layers in manifest.json') ?? []).map((path) => ({
        ...files.file(path),
        digest: digestInName(path, /^blobs\/sha256\/(\w{64})$/),
      })),
    };
  });
}

function digestInName(path: string, pattern: RegExp): string | undefined {
  const [, hex] = pattern.exec(path) ?? [];
  return hex && `sha256:${hex}`;
}

export async function imagesInLegacyArchive(files: ArchiveFiles): Promise<OfferedImage[]> {
  const repositories = fieldsOf(parseJson(files.read('repositories'), 'its list of repositories'));
  const images: OfferedImage[] = [];
  for (const [name, tags] of Object.entries(repositories)) {
    for (const [tag, top] of Object.entries(fieldsOf(tags))) {
      images.push({
        ...(await legacyImage(files, textOf(top))),
        tags: [parseTagged(`${name}:${tag}`).full],
        digests: [],
      });
    }
  }
  return images;
}

/** Such an image has no configuration of today's kind, so one is made from its highest layer's. */
async function legacyImage(
  files: ArchiveFiles,
  top: string | undefined,
): Promise<Pick<OfferedImage, 'config' | 'layers'>> {
  const chain: { description: Record<string, unknown>; layer: LayerFile }[] = [];
  for (let id = top; id; id = textOf(chain[0]?.description.parent)) {
    if (chain.length === MAX_LAYERS) throw new UserError(`an image has more than ${MAX_LAYERS} layers`);
    const description = fieldsOf(parseJson(files.read(`${id}/json`), "a layer's description"));
    chain.unshift({ description, layer: files.file(`${id}/layer.tar`) });
  }
  const layers = chain.map(({ layer }) => layer);
  const diffIds: string[] = [];
  for (const { path } of layers) {
    const digester = new Digester();
    for await (const piece of (await decompress(createReadStream(path))).content) digester.add(piece);
    diffIds.push(digester.finish());
  }
  const { created, author, config, architecture = 'amd64', os = 'linux' } = chain.at(-1)?.description ?? {};
  const rootfs = { type: 'layers', diff_ids: diffIds };
  return { config: Buffer.from(JSON.stringify({ created, author, architecture, os, config, rootfs })), layers };
}

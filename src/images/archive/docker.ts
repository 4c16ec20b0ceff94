// What `docker save` writes: a manifest.json since Docker 1.10, and before that only a chain of folders.
import { createReadStream } from 'node:fs';
import { UserError } from '../../errors/errors.js';
import { decompress } from '../install/decompress.js';
import type { LayerFile } from '../install/job.js';
import type { OfferedImage } from '../install/plan.js';
import { checkDigest, computeDigest, Digester } from '../oci/digest.js';
import { asFields, asText, asTextList, MAX_LAYERS, parseJson } from '../oci/documents.js';
import { parseTagged } from '../reference.js';
import type { ArchiveFiles } from './files.js';

/** `entries` is the content of manifest.json. */
export function readDockerImages(files: ArchiveFiles, entries: unknown[]): OfferedImage[] {
  return entries.map((entry) => {
    const { Config, RepoTags, Layers } = asFields(entry);
    const configPath = asText(Config);
    if (!configPath) throw new UserError('its manifest.json names no configuration');
    const config = files.read(configPath);
    const id = computeDigest(config);
    checkDigest(
      "the image's configuration",
      id,
      extractDigest(configPath, /(?:^|sha256[:/])(\w{64})(?:\.json)?$/) ?? id,
    );
    return {
      tags: (asTextList(RepoTags, 'RepoTags in manifest.json') ?? []).map((tag) => parseTagged(tag).full),
      digests: [],
      config,
      layers: (asTextList(Layers, 'Layers in manifest.json') ?? []).map((path) => ({
        ...files.file(path),
        digest: extractDigest(path, /^blobs\/sha256\/(\w{64})$/),
      })),
    };
  });
}

function extractDigest(path: string, pattern: RegExp): string | undefined {
  const [, hex] = pattern.exec(path) ?? [];
  return hex && `sha256:${hex}`;
}

export async function readLegacyImages(files: ArchiveFiles): Promise<OfferedImage[]> {
  const repositories = asFields(parseJson(files.read('repositories'), 'its list of repositories'));
  const images: OfferedImage[] = [];
  for (const [name, tags] of Object.entries(repositories)) {
    for (const [tag, top] of Object.entries(asFields(tags))) {
      images.push({
        ...(await readLegacyImage(files, asText(top))),
        tags: [parseTagged(`${name}:${tag}`).full],
        digests: [],
      });
    }
  }
  return images;
}

/** Such an image has no configuration of today's kind, so one is made from its highest layer's. */
async function readLegacyImage(
  files: ArchiveFiles,
  top: string | undefined,
): Promise<Pick<OfferedImage, 'config' | 'layers'>> {
  const chain: { description: Record<string, unknown>; layer: LayerFile }[] = [];
  for (let id = top; id; id = asText(chain[0]?.description.parent)) {
    if (chain.length === MAX_LAYERS) throw new UserError(`an image has more than ${MAX_LAYERS} layers`);
    const description = asFields(parseJson(files.read(`${id}/json`), "a layer's description"));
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

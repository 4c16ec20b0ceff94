// The JSON documents of an image. They come from strangers, so every field that is used is checked.
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { UserError } from '../../errors/errors.js';
import { isMapping } from '../../kube/plain-data.js';
import type { ImageConfig } from '../contract.js';
import { isDigest } from '../reference.js';
import type { Platform } from './platform.js';

export const MAX_DOCUMENT_BYTES = 4 * 2 ** 20;
/** What the options of one overlay mount have room for, and one more than Docker builds. */
export const MAX_LAYERS = 128;

export const MEDIA_TYPES = {
  index: 'application/vnd.oci.image.index.v1+json',
  manifest: 'application/vnd.oci.image.manifest.v1+json',
  config: 'application/vnd.oci.image.config.v1+json',
  layer: 'application/vnd.oci.image.layer.v1.tar',
  dockerIndex: 'application/vnd.docker.distribution.manifest.list.v2+json',
  dockerManifest: 'application/vnd.docker.distribution.manifest.v2+json',
  dockerConfig: 'application/vnd.docker.container.image.v1+json',
};

export interface Descriptor {
  mediaType?: string;
  digest: string;
  size: number;
  platform?: Platform;
  annotations?: Record<string, string>;
}

export interface Index {
  manifests: Descriptor[];
}

export interface Manifest {
  mediaType: string;
  config: Descriptor;
  layers: Descriptor[];
}

export interface Configuration extends Platform {
  config: ImageConfig;
  /** The digest of each layer's uncompressed archive, the lowest first. */
  diffIds: string[];
}

type Fields = Record<string, unknown>;

export function parseJson(content: Buffer, what: string): unknown {
  try {
    // People write some of these files, and PowerShell saves as UTF-16.
    return JSON.parse(legacyHookDecode(content));
  } catch {
    throw new UserError(`${what} is not JSON`);
  }
}

/** An object's fields; none for anything else. */
export function asFields(value: unknown): Fields {
  return isMapping(value) ? value : {};
}

export function asText(value: unknown): string | undefined {
  return typeof value === 'string' && value ? value : undefined;
}

export function asTextList(value: unknown, what: string): string[] | undefined {
  if (value === undefined || value === null) return undefined;
  if (Array.isArray(value) && value.every((item) => typeof item === 'string')) return value;
  throw new UserError(`${what} is not a list of strings`);
}

/** Tells an index from a manifest by its content, since servers and archives mislabel both. */
export function parseManifest(content: Buffer): Manifest | Index {
  const { schemaVersion, mediaType, manifests, config, layers } = asFields(parseJson(content, 'the manifest'));
  if (schemaVersion === 1) {
    throw new UserError("the manifest has Docker's retired schema 1; push the image again with a current tool");
  }
  if (manifests && layers) throw new UserError('the manifest claims to be both an image and an index');
  if (Array.isArray(manifests)) return { manifests: manifests.map(parseDescriptor) };
  const list = layers ?? [];
  if (!config || !Array.isArray(list)) throw new UserError('the manifest describes neither an image nor an index');
  return {
    mediaType: asText(mediaType) ?? MEDIA_TYPES.manifest,
    config: parseDescriptor(config),
    layers: list.map(parseDescriptor),
  };
}

/** Registries and layouts also hold charts, signatures and encrypted images. Names what this is, if one of those. */
export function findForeignType({ config, layers }: Manifest): string | undefined {
  const configTypes = [MEDIA_TYPES.config, MEDIA_TYPES.dockerConfig, 'application/octet-stream', undefined];
  if (!configTypes.includes(config.mediaType)) return config.mediaType;
  return layers.find(({ mediaType = 'tar' }) => !/\btar\b/.test(mediaType) || /encrypted/.test(mediaType))?.mediaType;
}

export function parseConfiguration(content: Buffer): Configuration {
  const { os, architecture, config, rootfs } = asFields(parseJson(content, "the image's configuration"));
  const diffIds = asTextList(asFields(rootfs).diff_ids, "the image's list of layers") ?? [];
  if (!diffIds.every(isDigest)) throw new UserError("the image's list of layers holds something that is not a digest");
  if (diffIds.length > MAX_LAYERS) {
    throw new UserError(`the image has ${diffIds.length} layers and the limit is ${MAX_LAYERS}; merge some of them`);
  }
  return { os: asText(os), architecture: asText(architecture), config: parseImageConfig(config), diffIds };
}

/** Go's JSON reader, which other runtimes use, takes these names in any letter case. */
function parseImageConfig(value: unknown): ImageConfig {
  const fields = new Map(Object.entries(asFields(value)).map(([name, field]) => [name.toLowerCase(), field]));
  const labels = fields.get('labels');
  const volumes = fields.get('volumes');
  return {
    Entrypoint: asTextList(fields.get('entrypoint'), "the image's Entrypoint"),
    Cmd: asTextList(fields.get('cmd'), "the image's Cmd"),
    Env: asTextList(fields.get('env'), "the image's Env"),
    User: asText(fields.get('user')),
    WorkingDir: asText(fields.get('workingdir')),
    StopSignal: asText(fields.get('stopsignal')),
    Labels: labels ? asTextMap(labels) : undefined,
    Volumes: volumes ? asFields(volumes) : undefined,
  };
}

function parseDescriptor(value: unknown): Descriptor {
  const { mediaType, digest, size, platform, annotations } = asFields(value);
  if (!isDigest(digest) || typeof size !== 'number' || !Number.isSafeInteger(size) || size < 0) {
    throw new UserError('the manifest refers to content without a valid digest and size');
  }
  return {
    mediaType: asText(mediaType),
    digest,
    size,
    platform: asTextMap(platform),
    annotations: asTextMap(annotations),
  };
}

function asTextMap(value: unknown): Record<string, string> {
  const entries = Object.entries(asFields(value));
  return Object.fromEntries(entries.filter((entry): entry is [string, string] => typeof entry[1] === 'string'));
}

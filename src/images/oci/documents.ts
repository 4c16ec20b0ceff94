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
export function fieldsOf(value: unknown): Fields {
  return isMapping(value) ? value : {};
}

export function textOf(value: unknown): string | undefined {
  return typeof value === 'string' && value ? value : undefined;
}

export function textsOf(value: unknown, what: string): string[] | undefined {
  if (value === undefined || value === null) return undefined;
  if (Array.isArray(value) && value.every((item) => typeof item === 'string')) return value;
  throw new UserError(`${what} is not a list of strings`);
}

/** Tells an index from a manifest by its content, since servers and archives mislabel both. */
export function parseManifest(content: Buffer): Manifest | Index {
  const { schemaVersion, mediaType, manifests, config, layers } = fieldsOf(parseJson(content, 'the manifest'));
  if (schemaVersion === 1) {
    throw new UserError("the manifest has Docker's retired schema 1; push the image again with a current tool");
  }
  if (manifests && layers) throw new UserError('the manifest claims to be both an image and an index');
  if (Array.isArray(manifests)) return { manifests: manifests.map(descriptorOf) };
  const list = layers ?? [];
  if (!config || !Array.isArray(list)) throw new UserError('the manifest describes neither an image nor an index');
  return {
    mediaType: textOf(mediaType) ?? MEDIA_TYPES.manifest,
    config: descriptorOf(config),
    layers: list.map(descriptorOf),
  };
}

/** Registries and layouts also hold charts, signatures and encrypted images. Names what this is, if one of those. */
export function foreignTypeOf({ config, layers }: Manifest): string | undefined {
  const configTypes = [MEDIA_TYPES.config, MEDIA_TYPES.dockerConfig, 'application/octet-stream', undefined];
  if (!configTypes.includes(config.mediaType)) return config.mediaType;
  return layers.find(({ mediaType = 'tar' }) => !/\btar\b/.test(mediaType) || /encrypted/.test(mediaType))?.mediaType;
}

export function parseConfiguration(content: Buffer): Configuration {
  const { os, architecture, config, rootfs } = fieldsOf(parseJson(content, "the image's configuration"));
  const diffIds = textsOf(fieldsOf(rootfs).diff_ids, "the image's list of layers") ?? [];
  if (!diffIds.every(isDigest)) throw new UserError("the image's list of layers holds something that is not a digest");
  if (diffIds.length > MAX_LAYERS) {
    throw new UserError(`the image has ${diffIds.length} layers and the limit is ${MAX_LAYERS}; merge some of them`);
  }
  return { os: textOf(os), architecture: textOf(architecture), config: imageConfigOf(config), diffIds };
}

/** Go's JSON reader, which other runtimes use, takes these names in any letter case. */
function imageConfigOf(value: unknown): ImageConfig {
  const fields = new Map(Object.entries(fieldsOf(value)).map(([name, field]) => [name.toLowerCase(), field]));
  const labels = fields.get('labels');
  const volumes = fields.get('volumes');
  return {
    Entrypoint: textsOf(fields.get('entrypoint'), "the image's Entrypoint"),
    Cmd: textsOf(fields.get('cmd'), "the image's Cmd"),
    Env: textsOf(fields.get('env'), "the image's Env"),
    User: textOf(fields.get('user')),
    WorkingDir: textOf(fields.get('workingdir')),
    StopSignal: textOf(fields.get('stopsignal')),
    Labels: labels ? textFieldsOf(labels) : undefined,
    Volumes: volumes ? fieldsOf(volumes) : undefined,
  };
}

function descriptorOf(value: unknown): Descriptor {
  const { mediaType, digest, size, platform, annotations } = fieldsOf(value);
  if (!isDigest(digest) || typeof size !== 'number' || !Number.isSafeInteger(size) || size < 0) {
    throw new UserError('the manifest refers to content without a valid digest and size');
  }
  return {
    mediaType: textOf(mediaType),
    digest,
    size,
    platform: textFieldsOf(platform),
    annotations: textFieldsOf(annotations),
  };
}

function textFieldsOf(value: unknown): Record<string, string> {
  const entries = Object.entries(fieldsOf(value));
  return Object.fromEntries(entries.filter((entry): entry is [string, string] => typeof entry[1] === 'string'));
}

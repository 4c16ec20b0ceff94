import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { pino } from 'pino';
import type { ImageConfig } from '../../src/images/contract.js';
import { computeDigest, getDigestHex } from '../../src/images/oci/digest.js';
import { MEDIA_TYPES } from '../../src/images/oci/documents.js';
import { ARCHITECTURE } from '../../src/images/oci/platform.js';
import { parseReference } from '../../src/images/reference.js';
import { type ImageStore, type ImageStoreOptions, openImageStore } from '../../src/images/store.js';
import { temporaryFolder } from './folders.js';
import { findProgram } from './programs.js';
import { type TarEntry, tarOf } from './tar.js';

export interface Blob {
  mediaType: string;
  digest: string;
  size: number;
  content: Buffer;
}

export interface TestLayer extends Blob {
  tar: Buffer;
}

export interface TestImage {
  id: string;
  manifest: Blob;
  config: Blob;
  layers: TestLayer[];
}

export function blobOf(mediaType: string, value: Buffer | object): Blob {
  const content = Buffer.isBuffer(value) ? value : Buffer.from(JSON.stringify(value));
  return { mediaType, digest: computeDigest(content), size: content.length, content };
}

export function descriptorOf({ mediaType, digest, size }: Blob) {
  return { mediaType, digest, size };
}

/** The layer is labelled as gzip, whatever `compress` does. */
export function layerOf(
  entries: TarEntry[] | Buffer,
  compress = (tar: Buffer) => gzipSync(tar, { level: 1 }),
): TestLayer {
  const tar = Buffer.isBuffer(entries) ? entries : tarOf(entries);
  return { ...blobOf(`${MEDIA_TYPES.layer}+gzip`, compress(tar)), tar };
}

export function imageOf(
  given: (TestLayer | TarEntry[])[],
  config: ImageConfig = {},
  architecture = ARCHITECTURE,
): TestImage {
  const layers = given.map((layer) => (Array.isArray(layer) ? layerOf(layer) : layer));
  const rootfs = { type: 'layers', diff_ids: layers.map(({ tar }) => computeDigest(tar)) };
  const configBlob = blobOf(MEDIA_TYPES.config, { architecture, os: 'linux', config, rootfs });
  const manifest = blobOf(MEDIA_TYPES.manifest, {
    schemaVersion: 2,
    mediaType: MEDIA_TYPES.manifest,
    config: descriptorOf(configBlob),
    layers: layers.map(descriptorOf),
  });
  return { id: configBlob.digest, manifest, config: configBlob, layers };
}

/** The start of a program for a processor that no machine has. */
export const foreignProgram = Buffer.concat([
  Buffer.from('7f454c460201010000000000000000000200feff01000000', 'hex'),
  Buffer.alloc(200),
]);

let busyboxLayer: TestLayer | undefined;

/** The machine's static busybox, with the users root, app (1000, also in the group extra, 2000) and nobody. */
export function busyboxImage(config: ImageConfig = {}, ...moreLayers: TarEntry[][]): TestImage {
  const program = findProgram('busybox') ?? 'busybox';
  busyboxLayer ??= layerOf([
    ...['bin/', 'etc/', 'home/', 'root/', 'run/', 'var/'].map((path) => ({ path })),
    { path: 'tmp/', mode: 0o1777 },
    { path: 'home/app/', uid: 1000, gid: 1000 },
    { path: 'var/run', symlink: '/run' },
    { path: 'bin/busybox', content: readFileSync(program), mode: 0o755 },
    ...execFileSync(program, ['--list'], { encoding: 'utf8' })
      .split('\n')
      .filter((applet) => applet && applet !== 'busybox')
      .map((applet) => ({ path: `bin/${applet}`, hardLink: 'bin/busybox', mode: 0o755 })),
    {
      path: 'etc/passwd',
      content: 'root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n',
    },
    { path: 'etc/group', content: 'root:x:0:\napp:x:1000:\nextra:x:2000:app\nnogroup:x:65534:\n' },
  ]);
  return imageOf([busyboxLayer, ...moreLayers], { Env: ['PATH=/bin'], Cmd: ['sh'], ...config });
}

/** The files of an OCI layout that holds images under these names. */
export function layoutFiles(images: Record<string, TestImage>): Record<string, Buffer> {
  const blobs = Object.values(images).flatMap(({ manifest, config, layers }) => [manifest, config, ...layers]);
  const manifests = Object.entries(images).map(([name, { manifest }]) => ({
    ...descriptorOf(manifest),
    annotations: { 'org.opencontainers.image.ref.name': parseReference(name).full },
  }));
  return {
    'oci-layout': Buffer.from('{"imageLayoutVersion":"1.0.0"}'),
    'index.json': Buffer.from(JSON.stringify({ schemaVersion: 2, manifests })),
    ...Object.fromEntries(blobs.map(({ digest, content }) => [`blobs/sha256/${getDigestHex(digest)}`, content])),
  };
}

export function archiveOf(files: Record<string, string | Buffer>): Buffer {
  return tarOf(Object.entries(files).map(([path, content]) => ({ path, content })));
}

/** The path of an OCI archive, for `agent image load`, `store.load` or `ctr images import`. */
export function archiveFile(images: Record<string, TestImage>): string {
  return join(temporaryFolder({ 'images.tar': archiveOf(layoutFiles(images)) }), 'images.tar');
}

/** A store in a new folder, unless one is given. */
export function openTestStore(options: Partial<ImageStoreOptions> = {}): Promise<ImageStore> {
  return openImageStore({ folder: join(temporaryFolder(), 'images'), log: pino({ enabled: false }), ...options });
}

import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, relative } from 'node:path';
import { gzipSync } from 'node:zlib';
import { create, type WriteEntry } from 'tar';
import { FULL_NAME, getBlobPath, REF_NAME } from '../../images/archive/layout.js';
import { computeDigest } from '../../images/oci/digest.js';
import { type Descriptor, MEDIA_TYPES } from '../../images/oci/documents.js';
import { ARCHITECTURE } from '../../images/oci/platform.js';
import { parseTagged } from '../../images/reference.js';
import { addAgent, addSystem, COMMAND, write } from './contents.js';

/** Writes the agent's image as an OCI archive, which Docker reads too. Gives the optional programs that it lacks. */
export async function writeImageArchive(file: string, name: string): Promise<string[]> {
  const { full } = parseTagged(name);
  const work = mkdtempSync(join(tmpdir(), 'skiff-image-'));
  const layout = join(work, 'layout');
  const addBlob = (mediaType: string, content: string | Buffer): Descriptor => {
    const descriptor = { mediaType, digest: computeDigest(content), size: Buffer.byteLength(content) };
    write(layout, getBlobPath(descriptor.digest), content);
    return descriptor;
  };
  try {
    // Two layers, so that a new release of the agent leaves the large one as it is.
    const lacking = addSystem(join(work, 'system'));
    addAgent(join(work, 'agent'));
    const tars = [await pack(join(work, 'system')), await pack(join(work, 'agent'))];
    const layers = tars.map((tar) => addBlob(`${MEDIA_TYPES.layer}+gzip`, gzipSync(tar, { level: 3 })));

    const platform = { os: 'linux', architecture: ARCHITECTURE };
    const settings = { Entrypoint: [COMMAND], Cmd: ['--help'], Env: ['PATH=/usr/bin'] };
    const rootfs = { type: 'layers', diff_ids: tars.map((tar) => computeDigest(tar)) };
    const config = addBlob(MEDIA_TYPES.config, JSON.stringify({ ...platform, config: settings, rootfs }));
    const mediaType = MEDIA_TYPES.manifest;
    const manifest = addBlob(mediaType, JSON.stringify({ schemaVersion: 2, mediaType, config, layers }));
    const annotations = { [FULL_NAME]: full, [REF_NAME]: full };
    write(layout, 'oci-layout', JSON.stringify({ imageLayoutVersion: '1.0.0' }));
    write(
      layout,
      'index.json',
      JSON.stringify({ schemaVersion: 2, manifests: [{ ...manifest, platform, annotations }] }),
    );
    write(
      layout,
      'manifest.json',
      JSON.stringify([
        {
          Config: getBlobPath(config.digest),
          RepoTags: [full],
          Layers: layers.map(({ digest }) => getBlobPath(digest)),
        },
      ]),
    );

    mkdirSync(dirname(file), { recursive: true });
    await create({ file, cwd: layout, portable: true, mtime: new Date(0) }, readdirSync(layout));
    return lacking;
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}

/** The same files always give the same bytes: entries are sorted, belong to root, and have no times. */
async function pack(root: string): Promise<Buffer> {
  const file = `${root}.tar`;
  // The library's `portable` would do that, but it also takes the write bits from /tmp.
  const onWriteEntry = ({ stat }: WriteEntry): void => {
    Object.assign(stat ?? {}, { uid: 0, gid: 0, atime: undefined, ctime: undefined });
  };
  const entries = readdirSync(root, { recursive: true, withFileTypes: true }).map(({ parentPath, name }) =>
    relative(root, join(parentPath, name)),
  );
  await create({ file, cwd: root, noDirRecurse: true, mtime: new Date(0), onWriteEntry }, entries.sort());
  return readFileSync(file);
}

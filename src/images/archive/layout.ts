// OCI image layouts, as folders and as archives.
import { UserError } from '../../errors/errors.js';
import type { Names } from '../catalog/records.js';
import type { OfferedImage } from '../install/plan.js';
import { type Descriptor, parseManifest } from '../oci/documents.js';
import { choosePlatform } from '../oci/platform.js';
import { readVerified, resolveImage } from '../oci/resolve.js';
import { parseReference, tryParseReference } from '../reference.js';
import type { ArchiveFiles } from './files.js';

export const REF_NAME = 'org.opencontainers.image.ref.name';
export const FULL_NAME = 'io.containerd.image.name';

/** Signatures and build records, which are listed beside the image that they are about. */
const ATTACHMENT_MARKS = ['io.containerd.manifest.subject', 'vnd.docker.reference.type'];

export function getBlobPath(digest: string): string {
  return `blobs/${digest.replace(':', '/')}`;
}

export function readLayoutEntries(files: ArchiveFiles): Descriptor[] {
  const content = files.read('index.json');
  // Docker writes this for an image that was saved by its ID.
  if (/"manifests":\s*null/.test(content.toString())) return [];
  const index = parseManifest(content);
  if (!('manifests' in index)) throw new UserError('its index.json lists no images');
  return index.manifests.filter(({ annotations = {} }) => !ATTACHMENT_MARKS.some((mark) => mark in annotations));
}

/** `fallbackName` is the repository of an entry that has only a tag. */
export function readLayoutImages(files: ArchiveFiles, fallbackName: string | undefined): Promise<OfferedImage[]> {
  // Entries under one name are one image for several platforms.
  const groups = new Map<string, Descriptor[]>();
  for (const entry of readLayoutEntries(files)) {
    const key = readRefName(entry, fallbackName) ?? (entry.platform?.architecture ? '' : entry.digest);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key)?.push(entry);
  }
  const chosen = [...groups.values()].map(choosePlatform);
  return Promise.all(chosen.map((entry) => readLayoutImage(files, entry, readRefName(entry, fallbackName))));
}

export async function readLayoutImage(
  files: ArchiveFiles,
  entry: Descriptor,
  name: string | undefined,
  pathOf = getBlobPath,
): Promise<OfferedImage> {
  const read = async (digest: string): Promise<Buffer> => files.read(pathOf(digest));
  const source = { manifest: read, config: read };
  const top = await readVerified(source, 'manifest', entry);
  const { manifest, config, layers, platform = entry.platform } = await resolveImage(top, source);
  return {
    ...parseNames(name, entry.digest),
    manifest,
    config,
    platform,
    layers: layers.map(({ digest }) => ({ ...files.file(pathOf(digest)), digest })),
  };
}

function parseNames(name: string | undefined, digest: string): Names {
  if (name === undefined) return { tags: [], digests: [] };
  const reference = parseReference(name);
  // The digest in a name is only the archive's claim; the entry's own has been verified.
  return {
    tags: reference.tag ? [`${reference.name}:${reference.tag}`] : [],
    digests: [`${reference.name}@${digest}`],
  };
}

/** The standard annotation holds a whole name for some tools, and only a tag for others. */
function readRefName({ annotations = {} }: Descriptor, fallbackName: string | undefined): string | undefined {
  const { [FULL_NAME]: full, [REF_NAME]: short } = annotations;
  const whole = full || (short && /[:/]/.test(short) ? short : undefined);
  // containerd lists an image under its ID too.
  if (whole) return whole.startsWith('sha256:') ? undefined : whole;
  return short && fallbackName ? tryParseReference(`${fallbackName}:${short}`)?.full : undefined;
}

import type { Image } from '../../images/contract.js';
import { getDigestHex } from '../../images/oci/digest.js';
import { tryParseReference } from '../../images/reference.js';
import { table } from '../output.js';

const NONE = '<none>';

/** Kuscia's columns. Its scripts drop the first line, and read the first two words of the others. */
export function imageTable(images: Image[]): string {
  const rows = images.flatMap(({ id, tags, digests, sizeBytes }) =>
    (tags.length > 0 ? tags : [digests[0] ?? '']).map((text) => {
      const { name = NONE, tag = NONE } = tryParseReference(text) ?? {};
      return [name, tag, getDigestHex(id).slice(0, 12), readableSize(sizeBytes)];
    }),
  );
  rows.sort((a, b) => a.join(' ').localeCompare(b.join(' '), 'en', { numeric: true }));
  return table([['REPOSITORY', 'TAG', 'IMAGE ID', 'SIZE'], ...rows]);
}

/** As Kuscia prints sizes: `1.5 GB`, in powers of 1024. */
export function readableSize(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  return power === 0 ? `${bytes} B` : `${(bytes / 1024 ** power).toFixed(1)} ${'KMGT'[power - 1]}B`;
}

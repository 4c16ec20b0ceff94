import { readFileSync } from 'node:fs';
import { busyboxImage, type TestImage } from '../support/images.js';
import type { TarEntry } from '../support/tar.js';

const LAYERS = 4;
const FILES_PER_MB = 20_000 / 620;
const FILES_PER_FOLDER = 50;
const LIBRARIES_PER_LAYER = 5;
const SHARE_IN_LIBRARIES = 0.7;

/**
 * An image shaped like a computing engine's: a few large libraries and many small files. Their contents are slices of
 * the Node.js program, so they compress as real code does.
 */
export function engineSizedImage(megabytes: number): TestImage {
  const material = readFileSync(process.execPath);
  let offset = 0;
  const slice = (bytes: number) => {
    const size = Math.ceil(bytes);
    if (offset + size > material.length) offset = 0;
    offset += size;
    return material.subarray(offset - size, offset);
  };
  const layerBytes = (megabytes * 1e6) / LAYERS;
  const files = Math.ceil((megabytes * FILES_PER_MB) / LAYERS);
  const layer = (_: unknown, number: number): TarEntry[] => [
    ...Array.from({ length: LIBRARIES_PER_LAYER }, (_, index) => ({
      path: `opt/${number}/lib${index}.so`,
      content: slice((layerBytes * SHARE_IN_LIBRARIES) / LIBRARIES_PER_LAYER),
    })),
    ...Array.from({ length: files }, (_, index) => ({
      path: `opt/${number}/package${Math.floor(index / FILES_PER_FOLDER)}/module${index}.py`,
      content: slice((layerBytes * (1 - SHARE_IN_LIBRARIES)) / files),
    })),
  ];
  return busyboxImage({}, ...Array.from({ length: LAYERS }, layer));
}

import { isWithinEdits } from '../errors/spelling.js';
import type { Image } from './contract.js';
import { tryParseReference } from './reference.js';

const MAX_NAMES = 3;

/** The local names that someone who asked for a missing image may have meant, the likeliest first. */
export function findSimilarNames(wanted: string, images: Pick<Image, 'tags'>[]): string[] {
  const reference = tryParseReference(wanted);
  if (!reference) return [];
  const lastPart = (repository: string): string => repository.slice(repository.lastIndexOf('/') + 1);
  const short = lastPart(reference.repository);
  return images
    .flatMap(({ tags }) => tags.flatMap((tag) => tryParseReference(tag) ?? []))
    .filter(({ full, repository }) => full !== reference.full && isWithinEdits(1, lastPart(repository), short))
    .map(({ full, name, repository, tag }) => ({
      full,
      likeness:
        4 * Number(lastPart(repository) === short) +
        2 * Number(tag === reference.tag) +
        Number(name === reference.name),
    }))
    .sort((a, b) => b.likeness - a.likeness || a.full.localeCompare(b.full))
    .slice(0, MAX_NAMES)
    .map(({ full }) => full);
}

/** A sentence that says an image is missing, with what is here instead. */
export function describeMissing(wanted: string, images: Pick<Image, 'tags'>[]): string {
  const similar = findSimilarNames(wanted, images);
  const hint = similar.length > 0 ? `it has ${similar.join(', ')}` : '"agent image ls" lists the images that it has';
  return `the image ${tryParseReference(wanted)?.full ?? wanted} is not on this node; ${hint}`;
}

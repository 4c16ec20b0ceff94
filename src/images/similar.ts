import type { Image } from './contract.js';
import { tryParseReference } from './reference.js';

const MAX_NAMES = 3;

/** The local names that someone who asked for a missing image may have meant, the likeliest first. */
export function similarNames(wanted: string, images: Pick<Image, 'tags'>[]): string[] {
  const reference = tryParseReference(wanted);
  if (!reference) return [];
  const lastPart = (repository: string): string => repository.slice(repository.lastIndexOf('/') + 1);
  const short = lastPart(reference.repository);
  return images
    .flatMap(({ tags }) => tags.flatMap((tag) => tryParseReference(tag) ?? []))
    .filter(({ full, repository }) => full !== reference.full && withinOneSlip(lastPart(repository), short))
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
  const similar = similarNames(wanted, images);
  const hint = similar.length > 0 ? `it has ${similar.join(', ')}` : '"agent image ls" shows those that are';
  return `the image ${tryParseReference(wanted)?.full ?? wanted} is not on this node; ${hint}`;
}

/** Equal but for one letter that was added, dropped or changed, or two that were swapped. */
function withinOneSlip(a: string, b: string): boolean {
  let at = 0;
  while (at < a.length && a[at] === b[at]) at++;
  const [x, y] = [a.slice(at), b.slice(at)];
  const swapped = `${x[1]}${x[0]}${x.slice(2)}`;
  return x.slice(1) === y.slice(1) || x.slice(1) === y || x === y.slice(1) || swapped === y;
}

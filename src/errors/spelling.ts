/** The one of `names` that `word` is probably meant to be. */
export function findClosestMatch(word: string, names: readonly string[]): string | undefined {
  const bare = (name: string): string => name.toLowerCase().replace(/[-_]/g, '');
  const close = (edits: number): string | undefined =>
    names.find((name) => isWithinEdits(edits, bare(word), bare(name)));
  return close(0) ?? close(1) ?? (word.length > 7 ? close(2) : undefined);
}

/** Whether so many insertions, deletions, replacements or swaps turn one word into the other. */
export function isWithinEdits(edits: number, a: string, b: string): boolean {
  if (a === b) return true;
  if (edits === 0 || Math.abs(a.length - b.length) > edits) return false;
  let same = 0;
  while (a[same] === b[same]) same++;
  const skipping = (inA: number, inB: number): boolean =>
    isWithinEdits(edits - 1, a.slice(same + inA), b.slice(same + inB));
  const isSwap = a[same] === b[same + 1] && a[same + 1] === b[same];
  return skipping(1, 0) || skipping(0, 1) || skipping(1, 1) || (isSwap && skipping(2, 2));
}

// Characters that come along from web pages and word processors. They look like YAML's own, or like nothing at all.

export interface PastedCharacter {
  /** With its code point, and an article. */
  name: string;
  remedy: string;
}

/** Spaces and quotes count only where YAML's own would have had a meaning, since prose may well hold them. */
const KINDS: [pattern: RegExp, name: string, remedy: string][] = [
  [/[\u200B\u2060\uFEFF]/, 'a zero-width space', 'delete it'],
  [/[\u00AD\u200E\u200F\u202A-\u202E]/, 'an invisible character', 'delete it'],
  [
    /^[\u00A0\u202F]|(?<=[:-])[\u00A0\u202F]|[\u00A0\u202F]$/,
    'a no-break space',
    'type an ordinary space in its place',
  ],
  [
    /^[\u2000-\u200A\u3000]|(?<=[:-])[\u2000-\u200A\u3000]/,
    'a typographic space',
    'type an ordinary space in its place',
  ],
  [
    /^[\u2018\u2019\u201C-\u201E](?=.*[\u2018\u2019\u201C\u201D"']$)/s,
    'a curly quote',
    'type straight quotes in their place',
  ],
];

/** The first such character in a key or a value. */
export function findPastedCharacter(text: string): PastedCharacter | undefined {
  for (const [pattern, name, remedy] of KINDS) {
    const code = pattern.exec(text)?.[0].charCodeAt(0);
    if (code) return { name: `${name} (U+${code.toString(16).toUpperCase().padStart(4, '0')})`, remedy };
  }
  return undefined;
}

/** The same for a line that could not be parsed, whose keys and values are not known. */
export function findPastedInLine(line: string): PastedCharacter | undefined {
  const quoted = /[\u2018\u201C].*[\u2019\u201D]/.exec(line.slice(0, 1000))?.[0] ?? '';
  return findPastedCharacter(line.replace(/^ +/, '')) ?? findPastedCharacter(quoted);
}

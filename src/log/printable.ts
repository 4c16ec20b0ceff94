const CONTROLS = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

/** Makes others' text safe to show on one line of a terminal: control characters are spelled out, not obeyed. */
export function printable(text: string): string {
  return text.replace(CONTROLS, (character) => (character === '\n' ? '\\n' : spellOut(character)));
}

/** {@link printable} that keeps line feeds and tabs. JSON keeps its meaning, since the escapes are JSON's. */
export function printableLines(text: string): string {
  return text.replace(CONTROLS, (character) => ('\n\t'.includes(character) ? character : spellOut(character)));
}

function spellOut(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
}

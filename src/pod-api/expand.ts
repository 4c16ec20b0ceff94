import { ConfigError } from './plugin.js';

/** Linux starts no program whose arguments and environment are larger than this, whatever its stack limit. */
const MAX_EXPANDED_CHARS = 6 * 2 ** 20;

export type Lookup = (name: string) => string | undefined;

/**
 * Makes a function that replaces `$(NAME)` with its value and `$$` with `$`. Unknown names and any other `$` stay as
 * written. Values that refer to each other can double with each line, so all its calls share one size limit.
 */
export function createExpander(lookup: Lookup): (text: string) => string {
  let room = MAX_EXPANDED_CHARS;
  const resolveName = (name: string): string => {
    const value = lookup(name) ?? `$(${name})`;
    room -= value.length;
    if (room < 0) throw new ConfigError(`expanding $(${name}) gives more than the 6 MiB that a program can be given`);
    return value;
  };
  return (text) => expand(text, resolveName);
}

function expand(text: string, valueOf: (name: string) => string): string {
  const lastCloser = text.lastIndexOf(')');
  let result = '';
  let copied = 0;
  for (let at = text.indexOf('$'); at >= 0; at = text.indexOf('$', Math.max(at + 1, copied))) {
    if (text[at + 1] === '$') {
      result += text.slice(copied, at + 1);
      copied = at + 2;
    } else if (text[at + 1] === '(' && at < lastCloser) {
      const closer = text.indexOf(')', at);
      result += text.slice(copied, at) + valueOf(text.slice(at + 2, closer));
      copied = closer + 1;
    }
  }
  return result + text.slice(copied);
}

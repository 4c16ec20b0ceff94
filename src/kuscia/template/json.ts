// Parses the JSON in a variable, at a known cost and without rounding its integers.
import { randomUUID } from 'node:crypto';
import { countSteps } from './values.js';

/** Begins a string that stands for an integer too long for a float. No input can hold it. */
const LONG_INTEGER = randomUUID();
const NUMBER = /-?\d+(?:\.\d+)?(?:e[+-]?\d+)?/iy;

/** Text that is not a JSON object or array is given as it is. */
export function parseIfJson(text: string | undefined, spend: (steps: number) => void): unknown {
  if (text === undefined || !/^\s*[[{]/.test(text)) return text;
  spend(countSteps(text));
  const prepared = prepare(text, spend);
  try {
    return JSON.parse(prepared);
  } catch {
    return text;
  }
}

/** The digits of a parsed value that is an integer too long for a float. */
export function readLongInteger(value: unknown): string | undefined {
  return typeof value === 'string' && value.startsWith(LONG_INTEGER) ? value.slice(LONG_INTEGER.length) : undefined;
}

/** Quotes the long integers, and pays for each key and value: a few kilobytes can inflate to millions of them. */
function prepare(text: string, spend: (steps: number) => void): string {
  let prepared = '';
  let copied = 0;
  let inString = false;
  let expectsValue = false;
  for (let at = 0; at < text.length; at++) {
    const character = text.charAt(at);
    if (character === '\\') at++;
    else if (character === '"') inString = !inString;
    else if (inString) continue;
    else if (',:[{'.includes(character)) {
      spend(1);
      expectsValue = true;
    } else if (expectsValue && '-0123456789'.includes(character)) {
      expectsValue = false;
      NUMBER.lastIndex = at;
      const number = NUMBER.exec(text)?.[0] ?? '';
      if (!/^-?[1-9]\d{15,}$/.test(number) || Number.isSafeInteger(Number(number))) continue;
      prepared += `${text.slice(copied, at)}"${LONG_INTEGER}${number}"`;
      copied = at + number.length;
      at = copied - 1;
    }
  }
  return prepared + text.slice(copied);
}

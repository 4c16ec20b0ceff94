import { readIfPresent } from './files.js';

/** Undefined for text that is not JSON. The caller vouches for the type. */
export function tryParseJson<T>(text: string | undefined): T | undefined {
  try {
    return JSON.parse(text ?? '') ?? undefined;
  } catch {
    return undefined;
  }
}

/** A state file's value. Undefined if the file is missing or, as after a power cut, empty or torn. */
export function readJson<T>(path: string): T | undefined {
  return tryParseJson<T>(readIfPresent(path));
}

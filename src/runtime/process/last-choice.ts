// The isolation that last passed its trial in a runtime's folder.
import { join } from 'node:path';
import { isResourceExhausted } from '../../errors/exhaustion.js';
import { publishFile, readIfPresent } from '../../host/files.js';
import { type Isolation, type IsolationName, listIsolationForms } from './isolation.js';

export function rememberChoice(folder: string, isolation: Isolation): void {
  try {
    if (readIfPresent(fileIn(folder)) !== serializeChoice(isolation))
      publishFile(fileIn(folder), serializeChoice(isolation));
  } catch (error) {
    if (!isResourceExhausted(error)) throw error;
  }
}

/** Undefined unless it is still a form of one of `names`, for this user. */
export function lastChoiceAmong(folder: string, names: readonly IsolationName[]): Isolation | undefined {
  const stored = readIfPresent(fileIn(folder));
  return names
    .flatMap<Isolation | string>(listIsolationForms)
    .find((form): form is Isolation => typeof form !== 'string' && serializeChoice(form) === stored);
}

function fileIn(folder: string): string {
  return join(folder, 'isolation.json');
}

function serializeChoice(isolation: Isolation): string {
  return JSON.stringify({ version: 1, isolation });
}

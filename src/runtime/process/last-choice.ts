// The isolation that last passed its trial in a runtime's folder.
import { join } from 'node:path';
import { isShortage } from '../../errors/shortage.js';
import { publishFile, readIfPresent } from '../../host/files.js';
import { formsOf, type Isolation, type IsolationName } from './isolation.js';

export function rememberChoice(folder: string, isolation: Isolation): void {
  try {
    if (readIfPresent(fileIn(folder)) !== textOf(isolation)) publishFile(fileIn(folder), textOf(isolation));
  } catch (error) {
    if (!isShortage(error)) throw error;
  }
}

/** Undefined unless it is still a form of one of `names`, for this user. */
export function lastChoiceAmong(folder: string, names: readonly IsolationName[]): Isolation | undefined {
  const stored = readIfPresent(fileIn(folder));
  return names
    .flatMap<Isolation | string>(formsOf)
    .find((form): form is Isolation => typeof form !== 'string' && textOf(form) === stored);
}

function fileIn(folder: string): string {
  return join(folder, 'isolation.json');
}

function textOf(isolation: Isolation): string {
  return JSON.stringify({ version: 1, isolation });
}

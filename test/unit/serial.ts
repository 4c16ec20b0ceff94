import type { Implementation, TestFn } from 'ava';

/**
 * ava's `test` for a file that shares its process. Tests run one at a time, so that none sees another file's fake clock
 * or waits behind its work. Titles start with `prefix`, since ava wants them unique in a process.
 */
export function declareSerially(test: TestFn, prefix: string) {
  const declare = (title: string, implementation: Implementation<unknown[]>, ...args: unknown[]) =>
    test.serial(`${prefix} › ${title}`, implementation, ...args);
  return Object.assign(declare, { serial: declare });
}

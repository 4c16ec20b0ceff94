import { InvalidArgumentError } from 'commander';

/** Reads an option of `npm run soak` or `npm run bench`. */
export function positiveInteger(text: string): number {
  if (!/^[1-9]\d{0,8}$/.test(text)) throw new InvalidArgumentError('It must be a whole number, 1 or more.');
  return Number(text);
}

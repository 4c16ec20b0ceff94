/** A fault that its reader can mend. The message names the object, the cause and the remedy; no stack trace is shown. */
export class UserError extends Error {
  override readonly name: string = 'UserError';
}

/** A command line that makes no sense. The command exits 2. */
export class UsageError extends UserError {
  override readonly name: string = 'UsageError';
}

export function errorMessage(error: unknown): string {
  // A connection that tried several addresses fails with an empty message of its own.
  if (error instanceof AggregateError && !error.message) return error.errors.map(errorMessage).join('; ');
  return error instanceof Error ? error.message : String(error);
}

/** Whether `error` carries one of these codes, as system errors (`ENOENT`) and the project's coded errors do. */
export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && 'code' in error && typeof error.code === 'string' && codes.includes(error.code);
}

/** Refuses stored state in a later format than this release reads, before anything can misread or overwrite it. */
export function refuseNewerFormat(
  what: string,
  stored: number,
  known: number,
  Kind: typeof UserError = UserError,
): void {
  if (stored > known) {
    throw new Kind(
      `${what} was written by a newer Skiff (format ${stored}; this release reads ${known}); upgrade this one`,
    );
  }
}

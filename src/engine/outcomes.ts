// What a module throws to steer the engine. After any other error it is started again, with a growing delay.

import { errorMessage, UsageError, UserError } from '../errors/errors.js';
import { isResourceExhausted } from '../errors/exhaustion.js';

/** Removes the module for good. */
export class Uninstall extends Error {
  override readonly name = 'Uninstall';
}

/** Stops every module. The engine ends with `cause`. */
export class Fatal extends Error {
  override readonly name = 'Fatal';

  constructor(cause: unknown) {
    super(errorMessage(cause), { cause });
  }
}

/** Makes a module's failure fatal, unless a resource was exhausted: that is temporary, so the module is retried. */
export function fatalUnlessExhausted(error: unknown): unknown {
  return isResourceExhausted(error) ? error : new Fatal(error);
}

/** Like {@link fatalUnlessExhausted}, but only for a fault that the user must fix. */
export function fatalIfUserError(error: unknown): unknown {
  return error instanceof UserError ? fatalUnlessExhausted(error) : error;
}

/** Makes a fault of the configuration fatal. */
export function fatalIfUsageError(error: unknown): unknown {
  return error instanceof UsageError ? new Fatal(error) : error;
}

/** Stops every module, and the engine ends without an error: the program is not meant to run again. */
export class Terminate extends Error {
  override readonly name = 'Terminate';
}

type Outcome = Uninstall | Fatal | Terminate;

/** The outcome that `error` is, or wraps. */
export function findOutcome(error: unknown): Outcome | undefined {
  for (let link = error; link instanceof Error; link = link.cause) {
    for (const kind of [Uninstall, Fatal, Terminate]) if (link instanceof kind) return link;
  }
  return undefined;
}

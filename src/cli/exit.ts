import { inspect } from 'node:util';
import { CommanderError } from 'commander';
import { errorMessage, hasCode, UsageError, UserError } from '../errors/errors.js';
import { printableLines } from '../log/printable.js';

/** Something failed, and trying again may help. */
const FAILURE = 1;
/** The command line or the configuration is wrong. A supervisor must not start it again. */
const MISUSE = 2;
/** A bug. */
const CRASH = 3;
/** What a shell reports for a program that lost its reader. */
const BROKEN_PIPE = 141;

/** Runs a command and exits: with its `process.exitCode`, or with a message and the code that fits its error. */
export async function exitAfter(command: () => Promise<unknown>): Promise<never> {
  process.on('uncaughtException', (error) => process.exit(reportCrash(error)));
  process.stdout.on('error', (error) => process.exit(hasCode(error, 'EPIPE') ? BROKEN_PIPE : report(error)));
  // A node does not stop because its log has lost its reader.
  process.stderr.on('error', () => {});
  try {
    await command();
  } catch (error) {
    process.exitCode = report(error);
  }
  await Promise.all([process.stdout, process.stderr].map((out) => new Promise((done) => out.write('', done))));
  process.exit();
}

function report(error: unknown): number {
  // Commander has printed its own message.
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : MISUSE;
  const isBug = [TypeError, RangeError, ReferenceError].some((kind) => error instanceof kind);
  if (isBug && !(error instanceof UserError)) return reportCrash(error);
  process.stderr.write(`agent: ${printableLines(errorMessage(error))}\n`);
  return error instanceof UsageError ? MISUSE : FAILURE;
}

function reportCrash(error: unknown): number {
  process.stderr.write(
    printableLines(`agent: internal error: ${error instanceof Error ? error.stack : inspect(error)}\n`),
  );
  return CRASH;
}

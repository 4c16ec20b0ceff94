// What the subcommands of `agent receipts` share.
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { type Command, InvalidArgumentError } from 'commander';
import { UsageError, UserError } from '../../errors/errors.js';
import { readIfPresent } from '../../host/files.js';
import { createLayout } from '../../host/layout.js';
import { locateSeal } from '../../seal/layout.js';
import type { Receipt } from '../../seal/receipts/envelope.js';
import { readCertifiedName } from '../../seal/receipts/keys.js';
import { locateReceipts, type ReceiptPaths } from '../../seal/receipts/layout.js';
import { ReceiptLog } from '../../seal/receipts/log.js';
import { listPendingRuns } from '../../seal/receipts/queue.js';
import { ReceiptReader } from '../../seal/receipts/reader.js';
import { ControlClient } from '../../server/control/client.js';
import { parseDuration } from '../../time/duration.js';
import { sleep } from '../../time/timers.js';
import { loadCommandConfig } from '../command.js';
import { warn } from '../output.js';

const PENDING_WAIT_MS = 10_000;

export interface Node {
  name: string;
  paths: ReceiptPaths;
  /** The user whom the receipts belong to. */
  uid: number;
  dataFolder: string;
}

/** Fails where there are no receipts, so that a mistyped root folder never passes for an empty, whole log. */
export async function findNode(command: Command): Promise<Node> {
  const { rootDir, node } = await loadCommandConfig(command);
  const paths = locateReceipts(createLayout(rootDir).state);
  const stats = statSync(paths.folder, { throwIfNoEntry: false });
  if (!stats) throw new UserError(`${rootDir} holds no receipts; if the node is elsewhere, name it with --root-dir`);
  await awaitPendingRuns(rootDir, paths);
  // The agent may have been given its name by a flag, which this command does not see.
  return {
    name: readCertifiedName(paths) ?? node.name,
    paths,
    uid: stats.uid,
    dataFolder: readIfPresent(locateSeal(createLayout(rootDir)).dataDirFile) ?? join(rootDir, 'var/storage'),
  };
}

/** A receipt follows its pod's last status by the time that its inputs take to hash. */
async function awaitPendingRuns(rootDir: string, paths: ReceiptPaths): Promise<void> {
  const first = new Set(listPendingRuns(paths));
  if (first.size === 0) return;
  const countLeft = (): number => listPendingRuns(paths).filter((run) => first.has(run)).length;
  const hasAgent = await new ControlClient(rootDir).json('/status').then(
    () => true,
    () => false,
  );
  for (const deadline = Date.now() + PENDING_WAIT_MS; hasAgent && countLeft() > 0 && Date.now() < deadline; )
    await sleep(20);
  const left = countLeft();
  if (left > 0)
    warn(
      `${left} of the runs that have ended have no receipt yet; ${hasAgent ? 'the agent is making them' : 'the next agent makes them'}`,
    );
}

/** Damage does not hide what can still be read, but the command then exits 1. */
export async function withReader(node: Node, work: (reader: ReceiptReader) => unknown): Promise<void> {
  const reader = await ReceiptReader.open(node.paths);
  try {
    await work(reader);
  } finally {
    reader.close();
    if (reader.damage) {
      warn(`${reader.damage}, so this may be incomplete; run: agent receipts verify`);
      process.exitCode = 1;
    }
  }
}

export async function withLog({ name, paths, uid }: Node, work: (log: ReceiptLog) => Promise<void>): Promise<void> {
  if (uid !== process.geteuid?.()) {
    throw new UserError(
      `${paths.folder} belongs to user ${uid}; run this as that user, or the agent cannot read the result`,
    );
  }
  const log = new ReceiptLog(paths, { nodeName: name, warn });
  await work(log).finally(() => log.close());
}

/** `pod` is NAME, NAMESPACE/NAME, a UID or a task's ID. */
export function splitPod(pod: string): { term: string; matches: (receipt: Receipt) => boolean } {
  const slash = pod.indexOf('/');
  return {
    term: pod.slice(slash + 1),
    matches: ({ statement }) => slash < 0 || statement.predicate.pod.namespace === pod.slice(0, slash),
  };
}

/** Lets a command name one receipt, for {@link selectReceipt}. */
export function withSelection(command: Command): Command {
  return command
    .argument('[pod]', "the newest receipt of this pod: NAME, NAMESPACE/NAME, a UID or a task's ID")
    .option('--number <n>', 'the receipt with this number', (text) => {
      if (!/^[1-9]\d{0,11}$/.test(text)) throw new InvalidArgumentError('Write a number that "agent receipts" lists.');
      return Number(text);
    });
}

export function selectReceipt(command: Command, reader: ReceiptReader): Receipt {
  const [pod] = command.args;
  const { number } = command.opts<{ number?: number }>();
  if ((pod === undefined) === (number === undefined)) throw new UsageError('name either a pod or a --number');
  const { term, matches } = splitPod(pod ?? '');
  const positions = number === undefined ? reader.findPod(term).reverse() : [{ number, offset: 0 }];
  const isKnown = number === undefined || reader.holds(number);
  for (const receipt of reader.readEach(isKnown ? positions : [])) {
    if (!matches(receipt)) continue;
    if (positions.length > 1) warn(`this is receipt ${receipt.number}, the newest; "agent receipts ${pod}" lists all`);
    return receipt;
  }
  throw pod === undefined
    ? new UserError(`there is no receipt ${number}; "agent receipts" lists those that are kept`)
    : explainNoReceipt(pod);
}

export function explainNoReceipt(pod: string): Error {
  return new UserError(`pod ${pod} has no receipt: it has not ended yet, never ran here, or its receipts were pruned`);
}

/** Reads a flag's value as a time: so long ago, a day from its start in UTC, or RFC 3339. */
export function parseTime(text: string): number {
  const ago = parseDuration(text);
  if (ago !== undefined) return Date.now() - ago;
  const [, day] = /^(\d{4}-\d\d-\d\d)(?:T\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d))?$/.exec(text) ?? [];
  const time = Date.parse(text);
  // Date.parse takes 30 February for a day in March.
  if (day && !Number.isNaN(time) && new Date(day).toISOString().startsWith(day)) return time;
  throw new InvalidArgumentError('Write an age such as 30d, a day such as 2025-01-31, or 2025-01-31T15:04:05Z.');
}

export interface Period {
  since?: number;
  until?: number;
}

export function withPeriod(command: Command): Command {
  return command
    .option('--since <time>', 'only receipts from then on: an age such as 7d, a day, or an RFC 3339 time', parseTime)
    .option('--until <time>', 'only receipts up to then', parseTime);
}

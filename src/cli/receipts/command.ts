// These commands work on the node's files, so it makes no difference whether the agent runs.
import { X509Certificate } from 'node:crypto';
import { type Command, Option } from 'commander';
import { UsageError, UserError } from '../../errors/errors.js';
import { readIfPresent } from '../../host/files.js';
import { printable } from '../../log/printable.js';
import { DigestCache } from '../../seal/receipts/digest-cache.js';
import type { Receipt } from '../../seal/receipts/envelope.js';
import { readPublicKeys } from '../../seal/receipts/keys.js';
import { createChecker } from '../../seal/receipts/trust.js';
import { verifyChain } from '../../seal/receipts/verify.js';
import { withExamples } from '../command.js';
import { formatCount, print, table, warn, withJson } from '../output.js';
import { describeLists, describeRun } from './describe.js';
import { defineList, formatJson } from './list.js';
import { defineReport } from './report.js';
import { findNode, type Node, parseTime, selectReceipt, withLog, withReader, withSelection } from './subcommand.js';
import { defineVerify, listBreaks } from './verify.js';

const SHOWN_ROWS = 50;

export function define(receipts: Command): void {
  const add = (name: string, summary: string): Command =>
    receipts.command(name, { isDefault: name === 'list' }).description(summary);
  defineList(add('list', 'list receipts by pod, time or file; the default'));
  defineShow(add('show', 'say what one run did'));
  defineExport(add('export', "print one run's signed envelope, for others to verify"));
  defineVerify(add('verify', "check one exported receipt, or this node's whole chain"));
  defineReport(add('report', 'write one HTML page for an auditor'));
  defineKey(add('key', "print the node's public key, or replace the key"));
  definePrune(add('prune', 'remove old receipts; the rest still verify'));
  withExamples(
    receipts,
    'agent receipts --since 7d',
    'agent receipts --file data/model.bin',
    'agent receipts show psi-0',
  );
}

function defineShow(command: Command): void {
  withSelection(withJson(command)).action(async (_pod: unknown, { json }: { json?: true }) => {
    const node = await findNode(command);
    await withReader(node, (reader) => {
      const receipt = selectReceipt(command, reader);
      const facts = table([['Receipt', receipt.number], ...describeRun(receipt)]);
      const lists = describeLists(receipt.statement, SHOWN_ROWS).map(
        ({ title, rows }) => `${title}\n${table(rows).replace(/^/gm, '  ')}`,
      );
      print(json ? formatJson(receipt) : [facts, ...lists].join('\n\n'));
      checkSignature(node, receipt);
    });
  });
  withExamples(command, 'agent receipts show psi-0', 'agent receipts show --number 42 --json');
}

function defineExport(command: Command): void {
  withSelection(command).action(async () => {
    const node = await findNode(command);
    await withReader(node, (reader) => {
      const receipt = selectReceipt(command, reader);
      print(printable(JSON.stringify(receipt.envelope)));
      checkSignature(node, receipt);
    });
  });
  withExamples(command, 'agent receipts export psi-0 > receipt.json');
}

function defineKey(command: Command): void {
  withSelection(command)
    .option('--certificate', 'print its certificate instead')
    .addOption(
      new Option('--replace', 'sign later receipts with a new key, and print that').conflicts([
        'number',
        'certificate',
      ]),
    )
    .action(async (pod: string | undefined, options: { number?: number; certificate?: true; replace?: true }) => {
      if (pod !== undefined && options.replace) throw new UsageError('--replace takes no pod');
      const node = await findNode(command);
      if (options.replace) await withLog(node, (log) => log.replaceKey());
      const printKey = (pem?: string): void => {
        if (!pem) throw new UserError(`${node.paths.folder} holds no key yet; the agent makes one when it starts`);
        const certificate = new X509Certificate(pem);
        const text = options.certificate ? certificate : certificate.publicKey.export({ type: 'spki', format: 'pem' });
        print(text.toString().trimEnd());
      };
      if (pod === undefined && options.number === undefined) return printKey(readIfPresent(node.paths.certificate));
      await withReader(node, (reader) => {
        const receipt = selectReceipt(command, reader);
        checkSignature(node, receipt);
        printKey(receipt.envelope.signatures[0].cert);
      });
    });
  withExamples(command, 'agent receipts key > node.pub', 'agent receipts key psi-0', 'agent receipts key --replace');
}

function definePrune(command: Command): void {
  command
    .requiredOption('--before <time>', 'an age such as 365d, a day, or an RFC 3339 time', parseTime)
    .option('--dry-run', 'only say how many would go')
    .option('--force', 'prune even where the chain is broken, which removes the evidence')
    .action(async (options: { before: number; dryRun?: true; force?: true }) => {
      const node = await findNode(command);
      await withLog(node, async (log) => {
        const report = verifyChain(node.paths, { beforeMs: options.before });
        if (report.breakCount > 0 && !options.force) {
          const breaks = listBreaks(report).map(printable).join('\n');
          throw new UserError(
            `nothing was pruned, since that would hide these breaks; --force does it anyway:\n${breaks}`,
          );
        }
        const amount = formatCount(report.count, 'receipt');
        if (options.dryRun) return print(`This would prune ${amount}.`);
        if (report.head) await log.pruneThrough(report.head);
        else warn('no receipt is that old');
        new DigestCache(node.paths.digests).sweep();
        if (report.head) print(`Pruned ${amount}; the log now begins with receipt ${report.head.number + 1}.`);
      });
    });
  withExamples(command, 'agent receipts prune --before 2025-01-01', 'agent receipts prune --before 365d --dry-run');
}

function checkSignature({ paths }: Node, receipt: Receipt): void {
  const problem = createChecker({ keys: readPublicKeys(paths) })(receipt);
  if (problem) throw new UserError(`receipt ${receipt.number} ${problem}; run: agent receipts verify`);
}

import { writeFileSync } from 'node:fs';
import type { Command } from 'commander';
import { errorMessage, UsageError, UserError } from '../../errors/errors.js';
import { ReceiptReader } from '../../seal/receipts/reader.js';
import { verifyChain } from '../../seal/receipts/verify.js';
import { withExamples } from '../command.js';
import { formatCount, print } from '../output.js';
import { describeChain } from './describe.js';
import { renderReport } from './report-page.js';
import { findNode, type Period, withPeriod } from './subcommand.js';
import { type TrustFlags, toVerifyOptions, withTrust } from './verify.js';

/** A browser cannot show a much longer page. */
const MAX_RUNS = 20_000;

export function defineReport(command: Command): void {
  withTrust(withPeriod(command))
    .requiredOption('-o, --output <file>', 'where to write the page; - for standard output')
    .action(async (options: Period & TrustFlags & { output: string }) => {
      const node = await findNode(command);
      const reader = await ReceiptReader.open(node.paths);
      try {
        const positions = reader.findPeriod(options.since, options.until);
        const runs = formatCount(positions.length, 'run');
        if (positions.length > MAX_RUNS) {
          throw new UsageError(
            `that is ${runs}, and a report holds ${formatCount(MAX_RUNS, 'run')}; narrow it with --since and --until`,
          );
        }
        const chain = verifyChain(node.paths, toVerifyOptions(options));
        const page = renderReport(reader, positions, { nodeName: node.name, chain, ...options });
        if (options.output === '-') print(page);
        else save(options.output, page, runs);
        if (chain.breakCount > 0) throw new UserError(`${describeChain(chain)} The report says where.`);
      } finally {
        reader.close();
      }
    });
  withExamples(command, 'agent receipts report --since 30d -o report.html');
}

function save(path: string, page: string, runs: string): void {
  try {
    // It names the owner's files and peers.
    writeFileSync(path, page, { mode: 0o600 });
  } catch (cause) {
    throw new UserError(`cannot write the report: ${errorMessage(cause)}`, { cause });
  }
  print(`Wrote ${path}, with ${runs}.`);
}

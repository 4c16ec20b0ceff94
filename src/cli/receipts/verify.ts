import type { KeyObject, X509Certificate } from 'node:crypto';
import { type Command, InvalidArgumentError } from 'commander';
import { UsageError, UserError } from '../../errors/errors.js';
import { printable } from '../../log/printable.js';
import type { Receipt } from '../../seal/receipts/envelope.js';
import { readPublicKeys } from '../../seal/receipts/keys.js';
import { formatHead } from '../../seal/receipts/log.js';
import { createChecker, type Trust, trustKey } from '../../seal/receipts/trust.js';
import { type ChainReport, type VerifyOptions, verifyChain } from '../../seal/receipts/verify.js';
import { collectValues, withExamples } from '../command.js';
import { print, printJson, withJson } from '../output.js';
import { describeChain, formatTime } from './describe.js';
import { addCertificates, addPublicKey, hashFile, readReceiptFile } from './files.js';
import { formatJson } from './list.js';
import { findNode } from './subcommand.js';

export interface TrustFlags {
  ca?: X509Certificate[];
  key?: KeyObject[];
  head?: VerifyOptions['expected'];
}

interface Options extends TrustFlags {
  file?: string[];
  json?: true;
}

export function defineVerify(command: Command): void {
  withTrust(withJson(command))
    .argument('[receipt]', "an exported receipt, or - for standard input; this node's whole chain unless given")
    .option('--file <path>', 'a file that the run must have made; may be repeated', collectValues)
    .action((path: string | undefined, options: Options) =>
      path === undefined ? verifyNode(command, options) : verifyFile(command, path, options),
    );
  withExamples(command, 'agent receipts verify', 'agent receipts verify receipt.json --ca ca.crt --file result.csv');
}

export function withTrust(command: Command): Command {
  return command
    .option('--ca <file>', "the domain's CA, which must have certified the key; may be repeated", addCertificates)
    .option('--key <file>', 'a public key to accept, as "agent receipts key" prints it; may be repeated', addPublicKey)
    .option('--head <digest>', 'a receipt that the chain must hold, as the Node showed it', parseHead);
}

export function toVerifyOptions({ ca, key, head }: TrustFlags): VerifyOptions {
  return { authorities: ca, keys: key?.map(trustKey), expected: head };
}

export function listBreaks({ breaks, breakCount }: ChainReport): string[] {
  return breakCount > breaks.length ? [...breaks, `and ${breakCount - breaks.length} more`] : breaks;
}

async function verifyNode(command: Command, options: Options): Promise<void> {
  if (options.file)
    throw new UsageError('--file needs a receipt to check it against; "agent receipts --file" finds one');
  const report = verifyChain((await findNode(command)).paths, toVerifyOptions(options));
  const head = report.head && formatHead(report.head);
  if (options.json) printJson({ whole: report.breakCount === 0, ...report, head });
  if (report.breakCount > 0)
    throw new UserError(`the chain is broken:\n${listBreaks(report).map(printable).join('\n')}`);
  if (!options.json) print(`${printable(describeChain(report))}${head ? `\nIts head is ${head}` : ''}`);
}

async function verifyFile(command: Command, path: string, options: Options): Promise<void> {
  if (options.head) throw new UsageError("--head checks a node's whole chain; leave out the receipt");
  const receipt = readReceiptFile(path);
  const problem = createChecker(await chooseTrust(command, options))(receipt);
  if (problem) throw new UserError(printable(`${path} ${problem}`));
  const files = [];
  for (const file of options.file ?? []) files.push({ file, ...(await findSubject(receipt, file)) });
  if (options.json) return print(formatJson(receipt, { files }));
  const { pod, outcome, recordedAt, node } = receipt.statement.predicate;
  const lines = [
    `Receipt ${receipt.number} of node ${node.name} is intact and signed by a key that you trust.`,
    `Pod ${pod.namespace}/${pod.name}: ${outcome}, recorded at ${formatTime(recordedAt)}.`,
    ...files.map(
      ({ file, kind, name }) => `${file} is its ${kind === 'unpublished' ? 'unpublished file' : kind} ${name}.`,
    ),
  ];
  print(lines.map(printable).join('\n'));
}

/** Anyone can sign a receipt, so the certificate that it carries proves nothing by itself. */
async function chooseTrust(command: Command, options: Options): Promise<Trust> {
  if (options.ca || options.key) return toVerifyOptions(options);
  const node = await findNode(command).catch((cause: unknown) => {
    throw new UsageError("say whom to trust: the domain's CA with --ca, or the node's public key with --key", {
      cause,
    });
  });
  return { keys: readPublicKeys(node.paths) };
}

async function findSubject({ statement }: Receipt, file: string): Promise<{ name: string; kind: string }> {
  const digest = await hashFile(file);
  const subject = statement.subject.find((each) => each.digest.sha256 === digest && each.annotations.kind !== 'run');
  if (subject) return { name: subject.name, kind: subject.annotations.kind };
  const input = statement.predicate.inputs.find((each) => each.digest?.sha256 === digest);
  const reason = input
    ? `it is the input ${input.name}`
    : `the receipt names no output with its digest, sha256:${digest}`;
  throw new UserError(printable(`this run did not make ${file}: ${reason}`));
}

function parseHead(text: string): TrustFlags['head'] {
  const [, number, digest] = /^(?:(\d+)@)?(?:sha256:)?([0-9a-f]{64})$/.exec(text.trim().toLowerCase()) ?? [];
  if (!digest) throw new InvalidArgumentError('Write it as the Node shows it: NUMBER@sha256:DIGEST.');
  return { number: number ? Number(number) : undefined, digest };
}

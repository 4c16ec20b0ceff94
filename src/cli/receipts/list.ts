import { once } from 'node:events';
import { statSync } from 'node:fs';
import { normalize, relative, resolve } from 'node:path';
import type { Command } from 'commander';
import { printable } from '../../log/printable.js';
import type { Receipt } from '../../seal/receipts/envelope.js';
import { type FileQuery, type ReceiptReader, unite } from '../../seal/receipts/reader.js';
import type { Position } from '../../seal/receipts/segments.js';
import { listOutputs } from '../../seal/receipts/statement.js';
import { withExamples } from '../command.js';
import { listSome, table, warn, withJson } from '../output.js';
import { formatTime } from './describe.js';
import { hashFile } from './files.js';
import { explainNoReceipt, findNode, type Period, splitPod, withPeriod, withReader } from './subcommand.js';

/** Columns are lined up within so many rows, so that a long list needs no more memory than a short one. */
const PAGE_ROWS = 1000;

interface Options extends Period {
  file?: string;
  json?: true;
}

interface Row {
  receipt: Receipt;
  relation?: Relation;
}

/** What a run has to do with the file that was asked about. */
interface Relation {
  made: string[];
  opened: string[];
  granted: string[];
  /** The files that it made and that went into that file, directly or through other runs. */
  sources: string[];
}

export function defineList(command: Command): void {
  withPeriod(withJson(command))
    .argument('[pod]', "only this pod's: NAME, NAMESPACE/NAME, a UID or a task's ID")
    .option('--file <path>', 'only the runs that read or made this file, and those that it came from')
    .action(async (pod: string | undefined, options: Options) => {
      const node = await findNode(command);
      await withReader(node, async (reader) => {
        const file = options.file === undefined ? undefined : await identifyFile(reader, node.dataFolder, options.file);
        const rows = selectRows(reader, pod, file, options);
        const count = await (options.json ? printJsonRows(rows) : printTable(rows, file !== undefined));
        if (count > 0) return;
        if (pod && reader.findPod(splitPod(pod).term).length === 0) throw explainNoReceipt(pod);
        if (!options.json) warn('no receipts found');
      });
    });
  withExamples(command, 'agent receipts --since 7d', 'agent receipts --file data/model.bin');
}

/** By its path in the data folder or, if no receipt names that, by its content, which finds a copy or a renamed file. */
async function identifyFile(reader: ReceiptReader, dataFolder: string, path: string): Promise<FileQuery> {
  const names = [normalize(path), relative(dataFolder, resolve(path))];
  if (reader.findFile('output', { names }).length + reader.findFile('input', { names }).length > 0) return { names };
  const found = [resolve(path), resolve(dataFolder, path)].find((each) => {
    const stats = statSync(each, { throwIfNoEntry: false });
    return stats?.isFile() && stats.size > 0;
  });
  return { names, digest: found && (await hashFile(found)) };
}

function* selectRows(
  reader: ReceiptReader,
  pod: string | undefined,
  file: FileQuery | undefined,
  period: Period,
): Generator<Row> {
  const { since = -Infinity, until = Infinity } = period;
  const wanted = pod === undefined ? undefined : splitPod(pod);
  const makers = file ? reader.findFile('output', file) : [];
  const ancestors = reader.findAncestors(makers);
  let positions: Position[] | undefined = wanted && reader.findPod(wanted.term);
  if (file) {
    const related = unite([...makers, ...reader.findFile('input', file), ...ancestors.values()]);
    const numbers = positions && new Set(positions.map(({ number }) => number));
    positions = related.filter(({ number }) => numbers?.has(number) ?? true);
  }
  if (period.since !== undefined || period.until !== undefined) positions ??= reader.findPeriod(since, until);
  for (const receipt of positions ? reader.readEach(positions) : reader.readAll()) {
    const recordedAt = Date.parse(receipt.statement.predicate.recordedAt);
    if (recordedAt < since || recordedAt > until || wanted?.matches(receipt) === false) continue;
    yield { receipt, relation: file && relate(receipt, file, [...(ancestors.get(receipt.number)?.files ?? [])]) };
  }
}

function relate({ statement }: Receipt, file: FileQuery, sources: string[]): Relation {
  const pickNames = (files: { name: string; digest?: { sha256: string } }[]): string[] =>
    files
      .filter(({ name, digest }) => file.names.includes(name) || (digest && digest.sha256 === file.digest))
      .map(({ name }) => name);
  const { inputs, unhashed = [] } = statement.predicate;
  return {
    made: pickNames([...listOutputs(statement), ...unhashed.filter(({ kind }) => kind === 'output')]),
    opened: pickNames(inputs.filter(({ access }) => access === 'opened')),
    granted: pickNames(inputs.filter(({ access }) => access === 'granted')),
    sources,
  };
}

async function printJsonRows(rows: Iterable<Row>): Promise<number> {
  let count = 0;
  for (const { receipt, relation } of rows) {
    await write(`${count++ === 0 ? '[' : ','}\n${formatJson(receipt, { relation })}`);
  }
  await write(count === 0 ? '[]\n' : '\n]\n');
  return count;
}

/** One line, in which the control characters that JSON leaves as they are are escaped too. */
export function formatJson({ number, digest, statement }: Receipt, more: object = {}): string {
  const { subject, predicate } = statement;
  return printable(JSON.stringify({ number, digest: `sha256:${digest}`, ...more, subject, predicate }));
}

async function printTable(rows: Iterable<Row>, hasFile: boolean): Promise<number> {
  let page = [
    ['NUMBER', 'RECORDED', 'POD', 'OUTCOME', 'APPROVAL', ...(hasFile ? ['FILE'] : ['INPUTS', 'OUTPUTS', 'PEERS'])],
  ];
  let count = 0;
  for (const { receipt, relation } of rows) {
    const { recordedAt, pod, outcome, approval, inputs, peers } = receipt.statement.predicate;
    const rest = relation
      ? [describeRelation(relation)]
      : [inputs, listOutputs(receipt.statement), peers].map(({ length }) => `${length}`);
    page.push([
      `${receipt.number}`,
      formatTime(recordedAt),
      `${pod.namespace}/${pod.name}`,
      outcome,
      approval?.name ?? '-',
      ...rest,
    ]);
    if (++count % PAGE_ROWS > 0) continue;
    await write(`${table(page)}\n`);
    page = [];
  }
  if (count > 0 && page.length > 0) await write(`${table(page)}\n`);
  return count;
}

function describeRelation({ made, opened, granted, sources }: Relation): string {
  const phrases = Object.entries({ made, opened, 'was granted': granted, 'made its source': sources });
  return phrases.flatMap(([verb, names]) => (names.length > 0 ? [`${verb} ${listSome(names, 3)}`] : [])).join('; ');
}

async function write(text: string): Promise<void> {
  if (!process.stdout.write(text)) await once(process.stdout, 'drain');
}

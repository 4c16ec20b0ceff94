// The report: one page with no script and no outside resource.
import type { Receipt } from '../../seal/receipts/envelope.js';
import { formatHead } from '../../seal/receipts/log.js';
import type { ReceiptReader } from '../../seal/receipts/reader.js';
import type { Position } from '../../seal/receipts/segments.js';
import { listOutputs } from '../../seal/receipts/statement.js';
import type { ChainReport } from '../../seal/receipts/verify.js';
import { timestamp } from '../../time/timestamp.js';
import { formatCount, formatSize } from '../output.js';
import { describeChain, describeLists, describeRun, formatTime } from './describe.js';
import { type Content, type Html, html } from './html.js';
import { drawLineage } from './lineage.js';
import type { Period } from './subcommand.js';
import { listBreaks, type TrustFlags } from './verify.js';

const MAX_TABLE_ROWS = 5000;
const MAX_RUN_ROWS = 20;
const MAX_LINKS = 8;
const MAX_DRAWN_RUNS = 60;

export interface ReportContext extends Period, TrustFlags {
  nodeName: string;
  chain: ChainReport;
}

/** The receipts that name something: the first few, and how many there are. */
interface Mentions {
  numbers: number[];
  count: number;
}

/** Rows by key, up to a limit. */
class Tally<Row> {
  readonly rows = new Map<string, Row>();
  isCut = false;

  /** The row under `key`, which starts as `empty`. A row beyond the limit is not kept. */
  getRow(key: string, empty: Row): Row {
    const row = this.rows.get(key);
    if (row) return row;
    if (this.rows.size < MAX_TABLE_ROWS) this.rows.set(key, empty);
    else this.isCut = true;
    return empty;
  }
}

class Totals {
  readonly files = new Tally<
    { name: string; digest?: string; size?: number } & Record<'made' | 'opened' | 'granted', Mentions>
  >();
  readonly peers = new Tally<{ name: string; connections: number; sent: number; received: number; runs: Mentions }>();
  readonly refusals = new Tally<{ target: string; kind: string; count: number; runs: Mentions }>();
  failed = 0;
  unenforced = 0;

  add({ number, statement }: Receipt): void {
    const { inputs, peers, refused, outcome, isolation } = statement.predicate;
    const none = (): Mentions => ({ numbers: [], count: 0 });
    const mention = (mentions: Mentions): void => {
      if (++mentions.count <= MAX_LINKS) mentions.numbers.push(number);
    };
    const outputs = listOutputs(statement).map((file) => ({
      ...file,
      size: file.annotations.size,
      access: 'made' as const,
    }));
    for (const { name, digest, size, access } of [...inputs, ...outputs]) {
      const empty = { name, digest: digest?.sha256, size, made: none(), opened: none(), granted: none() };
      mention(this.files.getRow(`${name}\0${digest?.sha256}`, empty)[access]);
    }
    for (const { destination: name, connections, bytesSent, bytesReceived } of peers) {
      const row = this.peers.getRow(name, { name, connections: 0, sent: 0, received: 0, runs: none() });
      row.connections += connections;
      row.sent += bytesSent;
      row.received += bytesReceived;
      mention(row.runs);
    }
    for (const { kind, target, count } of refused) {
      const row = this.refusals.getRow(`${target}\0${kind}`, { target, kind, count: 0, runs: none() });
      row.count += count;
      mention(row.runs);
    }
    if (outcome === 'Failed') this.failed += 1;
    if (isolation.notEnforced.length > 0) this.unenforced += 1;
  }
}

export function renderReport(reader: ReceiptReader, positions: Position[], context: ReportContext): string {
  const totals = new Totals();
  const runs: Html[] = [];
  for (const receipt of reader.readEach(positions)) {
    totals.add(receipt);
    runs.push(renderRun(receipt));
  }
  const drawings = drawLineage(reader, reader.readEach(positions.slice(-MAX_DRAWN_RUNS)));
  const { nodeName, since, until = Date.now() } = context;
  const { files, peers, refusals } = totals;
  const count = ({ rows, isCut }: Tally<unknown>): string => `${rows.size.toLocaleString('en')}${isCut ? '+' : ''}`;
  const figures = {
    runs: runs.length.toLocaleString('en'),
    failed: totals.failed,
    'not fully confined': totals.unenforced,
    files: count(files),
    peers: count(peers),
    'targets refused': count(refusals),
  };
  return html`<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Receipts of ${nodeName}</title>
${STYLE}
<h1>Receipts of ${nodeName}</h1>
<p class="note">From ${since === undefined ? 'the start of the log' : timestamp(since)} to ${timestamp(until)}. Written at ${timestamp()}.</p>
${renderChain(context)}
<div class="figures">${Object.entries(figures).map(([label, value]) => html`<div><b>${value}</b>${label}</div>`)}</div>
<h2>Runs</h2>
${runs.length === 0 ? NONE : html`<div class="columns head"><span>Receipt</span><span>Recorded</span><span>Pod</span><span>Approval</span><span>Outcome</span></div>${runs}`}
<h2>Which file came from which</h2>
${
  drawings.length === 0
    ? NONE
    : html`<p class="note">Boxes are files, and rounded ones are runs. A solid line into a run means that it opened the file. A dashed one means less: the file was only granted, or changed after the start.
${positions.length > MAX_DRAWN_RUNS && `Only the newest ${MAX_DRAWN_RUNS} runs are drawn.`}</p><div class="drawings">${drawings}</div>`
}
<h2>Data</h2>
${renderTally(files, ['File', 'Size', 'SHA-256', 'Made by', 'Opened by', 'Only granted to'], (file) => [
  file.name,
  file.size !== undefined && formatSize(file.size),
  html`<code>${file.digest ?? 'unknown'}</code>`,
  ...[file.made, file.opened, file.granted].map(renderMentions),
])}
<h2>Peers</h2>
${renderTally(peers, ['Destination', 'Connections', 'Sent', 'Received', 'Runs'], (peer) => [
  peer.name,
  peer.connections,
  formatSize(peer.sent),
  formatSize(peer.received),
  renderMentions(peer.runs),
])}
<h2>Refused</h2>
${renderTally(refusals, ['Target', 'Kind', 'Times', 'Runs'], (row) => [row.target, row.kind, row.count, renderMentions(row.runs)])}
<p class="note end">A receipt is the word of the node that signed it, and this page is not signed. To check a run yourself, ask for
<code>agent receipts export --number N</code> and give it to <code>agent receipts verify</code> or to cosign.</p>
</html>
`.markup;
}

function renderChain({ chain, ca, head }: ReportContext): Html {
  const against = [
    "the node's keys",
    ...(ca ?? []).map(({ subject }) => `the CA ${subject.replaceAll('\n', ', ')}`),
    ...(head ? [`the digest sha256:${head.digest}`] : []),
  ];
  return html`<section class="chain${chain.breakCount > 0 && ' broken'}"><b>${describeChain(chain)}</b>
${chain.breakCount > 0 && html`<ul>${listBreaks(chain).map((problem) => html`<li>${problem}</li>`)}</ul>`}
<p>The whole log was checked against ${against.join(' and ')}.
${!head && 'With no digest from the Node to compare, the removal of the newest receipts may go unseen.'}</p>
${chain.head && html`<p>Its head is <code>${formatHead(chain.head)}</code></p>`}</section>`;
}

function renderRun(receipt: Receipt): Html {
  const { recordedAt, pod, approval, outcome, isolation, refused } = receipt.statement.predicate;
  const tags = [
    refused.length > 0 && `${refused.length} refused`,
    isolation.notEnforced.length > 0 && 'not fully confined',
  ];
  const lists = describeLists(receipt.statement, MAX_RUN_ROWS).map(
    ({ title, rows }) => html`<h3>${title}</h3>${renderTable(rows)}`,
  );
  // A link to an element inside closed details opens them.
  return html`<details><summary class="columns"><span>${receipt.number}</span><span>${formatTime(recordedAt)}</span>
<span>${pod.namespace}/${pod.name}</span><span>${approval?.name ?? 'none'}</span>
<span><span class="${outcome}">${outcome}</span>${tags.map((tag) => tag && html` <span class="tag">${tag}</span>`)}</span></summary>
<div id="r${receipt.number}">${renderTable(describeRun(receipt))}${lists}</div></details>
`;
}

function renderTally<Row>({ rows, isCut }: Tally<Row>, heads: string[], toCells: (row: Row) => Content[]): Html {
  if (rows.size === 0) return NONE;
  const sorted = [...rows].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, row]) => toCells(row));
  const cut = html`<p class="note">Only the first ${formatCount(rows.size, 'row')} are here; <code>agent receipts --json</code> has all.</p>`;
  return html`${renderTable(sorted, heads)}${isCut && cut}`;
}

function renderTable(rows: Content[][], heads?: string[]): Html {
  return html`<table>${heads && html`<tr class="head">${heads.map((head) => html`<th>${head}</th>`)}</tr>`}
${rows.map((cells) => html`<tr>${cells.map((cell) => html`<td>${cell}</td>`)}</tr>`)}</table>`;
}

function renderMentions({ numbers, count }: Mentions): Html {
  const links = numbers.map((number) => html`<a href="#r${number}">${number}</a> `);
  return html`${links}${count > numbers.length && `and ${count - numbers.length} more`}`;
}

const NONE = html`<p class="note">None in this period.</p>`;

const STYLE = html`<style>
:root { --ink: #1c2430; --faint: #5b6676; --line: #dde2e9; --wash: #f5f7fa; --good: #17693a; --bad: #b3261e; --link: #1d55b3 }
body { font: 14px/1.5 system-ui, sans-serif; color: var(--ink); background: #fff; max-width: 1100px; margin: 32px auto; padding: 0 20px; overflow-wrap: anywhere }
h1 { font-size: 26px; margin: 0 } h2 { font-size: 18px; margin: 36px 0 8px } h3 { font-size: 13px; margin: 14px 8px 2px }
p { margin: 4px 0 } a { color: var(--link) } code { font: 12px ui-monospace, monospace } .note { color: var(--faint) } .end { margin-top: 36px }
.chain { margin: 20px 0; padding: 12px 16px; border-left: 4px solid var(--good); background: #eef8f1 }
.chain b { color: var(--good); font-size: 16px } .broken { border-color: var(--bad); background: #fdf0ef } .broken b, .Failed { color: var(--bad) }
.figures { display: flex; flex-wrap: wrap; gap: 12px } .figures div { flex: 1 0 130px; padding: 10px 14px; background: var(--wash); color: var(--faint) }
.figures b { display: block; font-size: 22px; color: var(--ink) }
table { border-collapse: collapse; width: 100% } td, th, .columns { padding: 6px 8px; border-bottom: 1px solid var(--line); text-align: left; vertical-align: top }
td { min-width: 5em; max-width: 30em; overflow: hidden } td code { display: block; width: 32.5ch } .head { color: var(--faint); font-size: 12px; font-weight: 600 }
.columns { display: grid; grid-template-columns: 70px 180px 3fr 2fr 3fr; gap: 8px }
summary { cursor: pointer } summary:hover, details[open] { background: var(--wash) } summary > :first-child::before { content: "▸ "; color: var(--faint) }
[open] > summary > :first-child::before { content: "▾ " } details > div { padding: 4px 8px 16px 24px; font-size: 13px; scroll-margin-top: 48px } details table { width: auto } details td { border: 0; min-width: 7em; max-width: 38em; padding: 1px 20px 1px 8px }
.Succeeded { color: var(--good) } .tag { padding: 1px 6px; border-radius: 8px; background: #fdf0d5; color: #714b00; font-size: 12px; white-space: nowrap }
.drawings { display: flex; flex-wrap: wrap; align-items: flex-start; gap: 64px; padding: 16px 32px; overflow-x: auto } .drawings > svg { flex: none; overflow: visible }
text { text-anchor: middle; font-size: 12px; fill: var(--ink) } text.note { font-size: 10px; fill: var(--faint) }
rect { fill: #fff; stroke: #8c97a6 } .more rect { stroke-dasharray: 2 3 } .run rect { fill: #e8f0fd; stroke: var(--link) } .failed rect { fill: #fdf0ef; stroke: var(--bad) }
.edge { fill: none; stroke: #6b7686 } .granted { stroke-dasharray: 5 4 } .arrow { fill: #6b7686 }
@media (max-width: 760px) { .columns { grid-template-columns: 50px 1fr 1fr } }
@media print { .drawings > svg { max-width: 100%; height: auto } }
</style>`;

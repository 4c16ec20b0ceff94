// Draws which file came from which, as SVG: files and runs in rows, with data flowing down.
import type { Receipt } from '../../seal/receipts/envelope.js';
import type { ReceiptReader } from '../../seal/receipts/reader.js';
import { listOutputs } from '../../seal/receipts/statement.js';
import { type Html, html } from './html.js';

/** The files drawn on each side of a run; the rest become one box. Those that link two runs are always drawn. */
const FILES_PER_SIDE = 4;
const BOX = { width: 184, height: 42, gapX: 16, gapY: 34 };
/** How far beside the boxes a line may run. The page leaves that much room round a drawing. */
const MAX_DETOUR = 32;
const LABEL_CHARACTERS = 25;

interface Box {
  kind: 'file' | 'more' | 'run' | 'run failed';
  label: string;
  note: string;
  /** The receipt that it links to. */
  number?: number;
  sources: { box: Box; isCertain: boolean }[];
  targets: Box[];
  row: number;
  x: number;
}

/** One drawing for each group of runs that share files. `receipts` come in the order of the log. */
export function drawLineage(reader: ReceiptReader, receipts: Iterable<Receipt>): Html[] {
  const boxes = connectRuns(reader, receipts);
  const seen = new Set<Box>();
  return boxes.flatMap((start) => {
    if (seen.has(start)) return [];
    const group = new Set([start]);
    for (const box of group) {
      seen.add(box);
      for (const next of [...box.sources.map((source) => source.box), ...box.targets]) group.add(next);
    }
    return [drawGroup(boxes.filter((box) => group.has(box)))];
  });
}

/** Every box comes after its sources. */
function connectRuns(reader: ReceiptReader, receipts: Iterable<Receipt>): Box[] {
  const boxes: Box[] = [];
  const add = (kind: Box['kind'], label: string, note: string, sources: Box['sources'] = []): Box => {
    const row = Math.max(-1, ...sources.map(({ box }) => box.row)) + 1;
    const box: Box = { kind, label, note, sources, targets: [], row, x: 0 };
    for (const source of sources) source.box.targets.push(box);
    boxes.push(box);
    return box;
  };
  const runs = new Map<number, Box>();
  const files = new Map<string, Box>();
  const addFile = (name: string, digest = '', maker?: Box): Box => {
    const key = `${maker?.number} ${digest} ${name}`;
    const box =
      files.get(key) ??
      add('file', name, digest.slice(0, 12) || 'no digest', maker && [{ box: maker, isCertain: true }]);
    files.set(key, box);
    return box;
  };
  const outputCounts = new Map<Box, number>();

  for (const { number, statement } of receipts) {
    const { inputs, pod, outcome } = statement.predicate;
    const outputs = listOutputs(statement);
    if (inputs.length + outputs.length === 0) continue;
    const linked = new Set<Box>();
    const sources: Box['sources'] = [];
    for (const input of inputs) {
      const maker = runs.get(reader.findMaker(input, number)?.number ?? 0);
      if (sources.length >= FILES_PER_SIDE && (!maker || linked.has(maker))) continue;
      if (maker) linked.add(maker);
      sources.push({
        box: addFile(input.name, input.digest?.sha256, maker),
        isCertain: input.access === 'opened' && !input.changed,
      });
    }
    const hidden = inputs.length - sources.length;
    if (hidden > 0) sources.push({ box: add('more', `${hidden} more`, 'inputs'), isCertain: false });
    const run = add(
      ['Succeeded', 'Restarted'].includes(outcome) ? 'run' : 'run failed',
      pod.name,
      `${number}: ${outcome}`,
      sources,
    );
    run.number = number;
    runs.set(number, run);
    for (const { name, digest } of outputs.slice(0, FILES_PER_SIDE)) addFile(name, digest.sha256, run);
    outputCounts.set(run, outputs.length);
  }
  for (const [run, count] of outputCounts) {
    const hidden = count - run.targets.length;
    if (hidden > 0) add('more', `${hidden} more`, 'outputs', [{ box: run, isCertain: true }]);
  }
  return boxes;
}

function drawGroup(boxes: Box[]): Html {
  const rows: Box[][] = [];
  for (const box of boxes) {
    // A file that no run made sits just above its first reader.
    if (box.sources.length === 0 && box.targets.length > 0)
      box.row = Math.min(...box.targets.map(({ row }) => row)) - 1;
    (rows[box.row] ??= []).push(box);
  }
  const step = BOX.width + BOX.gapX;
  const width = Math.max(...rows.flatMap((row) => row.length)) * step;
  rows.forEach((row) => {
    // Ordering each row by where its sources are keeps most lines from crossing.
    const center = ({ sources }: Box): number =>
      sources.length > 0 ? sources.reduce((sum, { box }) => sum + box.x, 0) / sources.length : width;
    row.sort((a, b) => center(a) - center(b));
    for (const [at, box] of row.entries()) box.x = (width - row.length * step + BOX.gapX) / 2 + at * step;
  });
  const height = findTop({ row: rows.length }) - BOX.gapY + 2;
  return html`<svg width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" role="img" aria-label="Files and the runs that made them">
${boxes.map((box) => box.sources.map((source) => drawEdge(rows, source.box, box, source.isCertain)))}${boxes.map(drawBox)}</svg>`;
}

function drawEdge(rows: Box[][], from: Box, to: Box, isCertain: boolean): Html {
  const [x1, y1] = [from.x + BOX.width / 2, findTop(from) + BOX.height];
  const [x2, y2] = [to.x + BOX.width / 2, findTop(to) - 6];
  const bend = (fromX: number, fromY: number, x: number, y: number): string =>
    `C${fromX} ${fromY + 20} ${x} ${y - 20} ${x} ${y}`;
  const passed = rows.slice(from.row + 1, to.row).flat();
  let curve = `M${x1} ${y1}${bend(x1, y1, x2, y2)}`;
  // A line that skips rows goes round them, or it would seem to end at a box that it passes behind.
  if (passed.length > 0) {
    const margin = Math.min(MAX_DETOUR, 4 * (to.row - from.row));
    const left = Math.min(...passed.map(({ x }) => x)) - margin;
    const right = Math.max(...passed.map(({ x }) => x)) + BOX.width + margin;
    const lane = x1 + x2 < left + right ? left : right;
    const [top, bottom] = [y1 + BOX.gapY, findTop(to) - BOX.gapY];
    curve = `M${x1} ${y1}${bend(x1, y1, lane, top)}V${bottom}${bend(lane, bottom, x2, y2)}`;
  }
  return html`<path class="edge${!isCertain && ' granted'}" d="${curve}"/><path class="arrow" d="M${x2 - 4} ${y2}h8l-4 6z"/>`;
}

function drawBox(box: Box): Html {
  const characters = Array.from(box.label);
  const label =
    characters.length > LABEL_CHARACTERS ? `…${characters.slice(1 - LABEL_CHARACTERS).join('')}` : box.label;
  // The inner svg clips a label of wide characters.
  const shape = html`<g class="${box.kind}" transform="translate(${box.x} ${findTop(box)})"><title>${box.label}</title>
<rect width="${BOX.width}" height="${BOX.height}" rx="${box.number ? BOX.height / 2 : 4}"/>
<svg width="${BOX.width}" height="${BOX.height}"><text x="50%" y="18">${label}</text><text class="note" x="50%" y="33">${box.note}</text></svg></g>`;
  return box.number ? html`<a href="#r${box.number}">${shape}</a>` : shape;
}

function findTop({ row }: Pick<Box, 'row'>): number {
  return 1 + row * (BOX.height + BOX.gapY);
}

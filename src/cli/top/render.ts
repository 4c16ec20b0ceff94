import { printable } from '../../log/printable.js';
import { type Colour, formatAge, formatSize, type Painter } from '../output.js';
import { formatName, getState, type Load, type Order, type PodLoad } from './load.js';

export interface Style {
  paint: Painter;
  /** The terminal's. Without it nothing is cut. */
  width?: number;
  /** The column to mark. */
  order?: Order;
  /** The UID of the pod to mark. */
  selected?: string;
}

interface Column {
  title: string;
  order?: Order;
  cell(pod: PodLoad): string;
  isText?: boolean;
  /** A narrower terminal goes without it. */
  needsWidth?: number;
}

const COLUMNS: Column[] = [
  { title: 'POD', order: 'name', isText: true, cell: formatName },
  { title: 'CPU', order: 'cpu', cell: ({ cpuCores }) => cpuCores?.toFixed(2) ?? '-' },
  {
    title: 'MEMORY',
    order: 'memory',
    cell: ({ memoryBytes }) => (memoryBytes === undefined ? '-' : formatSize(memoryBytes)),
  },
  { title: 'OF LIMIT', needsWidth: 80, cell: (pod) => formatPercent(getShareOfLimit(pod)) },
  { title: 'READY', needsWidth: 70, cell: ({ readyContainers, containers }) => `${readyContainers}/${containers}` },
  { title: 'RESTARTS', order: 'restarts', needsWidth: 90, cell: ({ restarts }) => String(restarts) },
  { title: 'AGE', order: 'age', needsWidth: 60, cell: ({ createdAt }) => (createdAt ? formatAge(createdAt) : '-') },
  { title: 'STATE', isText: true, cell: getState },
];

const GAP = '  ';
/** Columns of figures are at least this wide, so that the table stands still while they change. */
const FIGURE_WIDTHS: Partial<Record<string, number>> = { CPU: 5, MEMORY: 9, AGE: 4 };
/** Long names leave this much room for the state. */
const STATE_WIDTH = 17;
const METER_WIDTH = 30;
const METER_TEXT_WIDTH = 36;
const HIGH = 0.9;
const RAISED = 0.7;

export function renderHeader({ name, notReady, pressures, cpu, memory, disk, pods }: Load, style: Style): string[] {
  const { paint, width } = style;
  const phases = ['Running', 'Pending', 'Failed', 'Succeeded'].flatMap((phase) => {
    const count = pods.filter((pod) => pod.phase === phase).length;
    return count > 0 ? `${count} ${phase.toLowerCase()}` : [];
  });
  const trouble = [...(notReady ? [`Not ready: ${notReady}`] : []), ...pressures].join(', ');
  const title = fitToWidth(`${name}${GAP}pods: ${phases.join(', ') || 'none'}${GAP}`, width);
  const health = fitToWidth(printable(trouble || 'Ready'), width && width - title.length);
  const bytes = (label: string, { usedBytes, totalBytes }: Load['memory']): string =>
    renderMeter(label, usedBytes / totalBytes, `${formatSize(usedBytes)} of ${formatSize(totalBytes)}`, style);
  return [
    paint('bold', title.slice(0, name.length)) + title.slice(name.length) + paint(trouble ? 'red' : 'green', health),
    renderMeter(
      'CPU',
      Number(cpu.usedCores) / cpu.totalCores,
      `${cpu.usedCores?.toFixed(2) ?? '-'} of ${cpu.totalCores} cores`,
      style,
    ),
    bytes('Memory', memory),
    bytes('Disk', disk),
  ];
}

/** The heading, and then a line for each pod. */
export function renderPods(pods: PodLoad[], { paint, width, order, selected }: Style): string[] {
  const columns = COLUMNS.filter(({ needsWidth = 0 }) => needsWidth <= (width ?? needsWidth));
  const rows = [
    columns.map(({ title }) => title),
    ...pods.map((pod) => columns.map((column) => printable(column.cell(pod)))),
  ];
  const widths = columns.map(({ title }, index) =>
    Math.max(FIGURE_WIDTHS[title] ?? 0, ...rows.map((row) => row[index]?.length ?? 0)),
  );
  if (width) {
    const forText = width - widths.slice(1, -1).reduce((sum, each) => sum + each + GAP.length, GAP.length);
    widths[0] = Math.max(0, Math.min(widths[0] ?? 0, Math.max(forText - STATE_WIDTH, Math.ceil(forText / 2))));
    widths[columns.length - 1] = Math.max(0, forText - widths[0]);
  }
  const [heading = [], ...body] = rows.map((row) =>
    row.map((text, index) => {
      const room = widths[index] ?? 0;
      if (index === 0) return shortenMiddle(text, room).padEnd(room);
      return columns[index]?.isText ? fitToWidth(text, room).padEnd(width ? room : 0) : text.padStart(room);
    }),
  );
  const lines = pods.map((pod, index) => {
    const cells = body[index] ?? [];
    if (pod.uid === selected) return paint('inverse', cells.join(GAP));
    return cells.map((text, at) => tint(text, pickColour(pod, columns[at]?.title), paint)).join(GAP);
  });
  const titles = heading.map((text, at) =>
    paint(order && columns[at]?.order === order ? ['bold', 'cyan'] : 'bold', text),
  );
  return [titles.join(GAP), ...lines];
}

export function fitToWidth(text: string, width: number | undefined): string {
  return width === undefined || text.length <= width
    ? text
    : `${text.slice(0, Math.max(0, width - 1))}…`.slice(0, Math.max(0, width));
}

/** Generated names differ at their ends, so the middle goes. */
function shortenMiddle(name: string, width: number): string {
  const kept = Math.floor(width / 2);
  return name.length <= width ? name : fitToWidth(name, width - kept) + name.slice(name.length - kept);
}

function renderMeter(label: string, share: number, text: string, { paint, width }: Style): string {
  const figures = `${formatPercent(share).padStart(4)}${GAP}${text}`;
  const room = width ? Math.min(METER_WIDTH, width - METER_TEXT_WIDTH) : 0;
  if (room <= 0) return fitToWidth(`${label.padEnd(6)} ${figures}`, width);
  const filled = Math.round(Math.min(1, share || 0) * room);
  return `${label.padEnd(6)} ${paint(pickUsageColour(share) ?? 'green', '━'.repeat(filled))}${paint('dim', '─'.repeat(room - filled))} ${figures}`;
}

function pickColour(pod: PodLoad, title: string | undefined): Colour | undefined {
  if (pod.phase === 'Succeeded') return 'dim';
  if (title === 'OF LIMIT') return pickUsageColour(getShareOfLimit(pod));
  if (title !== 'STATE') return undefined;
  if (getState(pod) === 'Running') return 'green';
  return pod.phase === 'Failed' || /Err|BackOff|Invalid|OOM/.test(getState(pod)) ? 'red' : 'yellow';
}

function tint(text: string, colour: Colour | undefined, paint: Painter): string {
  return colour ? paint(colour, text) : text;
}

function pickUsageColour(share: number): Colour | undefined {
  if (share >= HIGH) return 'red';
  return share >= RAISED ? 'yellow' : undefined;
}

/** NaN without a limit. */
function getShareOfLimit({ memoryBytes, memoryLimitBytes }: PodLoad): number {
  return Number(memoryBytes) / Number(memoryLimitBytes);
}

function formatPercent(share: number): string {
  return Number.isFinite(share) ? `${Math.round(share * 100)}%` : '-';
}

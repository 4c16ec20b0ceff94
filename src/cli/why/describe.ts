import type { Explanation } from '../../explain/explain.js';
import type { Finding } from '../../explain/finding.js';
import type { TimelineEntry } from '../../explain/timeline.js';
import { printable } from '../../log/printable.js';
import { formatDuration } from '../../time/duration.js';
import { type Painter, table } from '../output.js';

export interface Style {
  paint: Painter;
  /** Longer lines are folded. Without it none is, so that a script can search for a phrase. */
  width?: number;
  events?: boolean;
}

const LABEL_WIDTH = 12;
const BAR_WIDTH = 20;

/** An explanation as lines for a terminal. */
export function describe({ summary, findings, notes, timeline, events }: Explanation, style: Style): string[] {
  const { paint } = style;
  const eventRows = events.map(({ at, reason, container = '', message }) => [at, reason, container, message.trim()]);
  const sections = [
    [paint('bold', printable(summary))],
    ...findings.map((finding) => describeFinding(finding, style)),
    addLabel('Note', notes, style),
    timeline.length > 1 ? describeTimeline(timeline, paint) : [],
    style.events && events.length > 0
      ? table([['TIME', 'REASON', 'CONTAINER', 'MESSAGE'], ...eventRows]).split('\n')
      : [],
  ];
  return sections.filter((lines) => lines.length > 0).flatMap((lines, index) => (index === 0 ? lines : ['', ...lines]));
}

function describeFinding({ container, summary, evidence, output = [], advice }: Finding, style: Style): string[] {
  const headline = fold(printable(container ? `${container}: ${summary}` : summary), style.width);
  return [
    ...headline.map((line) => style.paint('yellow', line)),
    ...addLabel('Evidence', evidence, style),
    ...addLabel('Output', output, style),
    ...addLabel('Remedy', advice ? [advice] : [], style),
  ];
}

function addLabel(label: string, texts: string[], { paint, width }: Style): string[] {
  return texts
    .flatMap((text) => text.split(/\r?\n/))
    .flatMap((line) => fold(printable(line.replaceAll('\t', '    ')), width && width - LABEL_WIDTH))
    .map((line, index) => paint('dim', (index === 0 ? `  ${label}` : '').padEnd(LABEL_WIDTH)) + line);
}

/** Breaks at spaces, and inside a word only if it is longer than a line. */
function fold(line: string, width: number | undefined): string[] {
  if (!width || width < BAR_WIDTH || line.length <= width) return [line];
  const pieces = line.match(new RegExp(`.{1,${width}}(?: |$)|.{${width}}`, 'gu')) ?? [];
  return pieces.map((piece) => piece.trimEnd());
}

function describeTimeline([first, ...steps]: TimelineEntry[], paint: Painter): string[] {
  const totalMs = steps.reduce((sum, { tookMs }) => sum + tookMs, 0);
  // A pod that was adopted has no times to tell.
  if (totalMs <= 0) return [`The node first saw it at ${first?.at}.`];
  const width = Math.max(...steps.map(({ step }) => step.length));
  const rows = steps.map(({ step, tookMs }) => {
    const bar = paint('cyan', '█'.repeat(Math.round((BAR_WIDTH * Math.max(0, tookMs)) / totalMs)));
    return `  ${formatElapsed(tookMs).padStart(LABEL_WIDTH - 4)}  ${printable(step).padEnd(width)}  ${bar}`.trimEnd();
  });
  return [`The node first saw it at ${first?.at}. The next ${formatElapsed(totalMs)} went to:`, ...rows];
}

function formatElapsed(ms: number): string {
  return ms < 1000 ? `${ms}ms` : formatDuration(Math.round(ms / 100) * 100);
}

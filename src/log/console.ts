import { styleText } from 'node:util';
import type { LogSink } from './logs.js';
import { printable } from './printable.js';

interface LogRecord {
  time: string;
  level: string;
  module: string;
  msg?: string;
  err?: { stack?: string };
}

const COLOURS: Record<string, 'red' | 'yellow' | 'green'> = {
  fatal: 'red',
  error: 'red',
  warn: 'yellow',
  info: 'green',
};

/** Writes to standard error: JSON for programs, or text for people. */
export function consoleSink(format: 'auto' | 'json' | 'text'): LogSink {
  const { stderr } = process;
  if (format === 'json' || (format === 'auto' && !stderr.isTTY)) return (line) => stderr.write(line);
  const coloured = stderr.isTTY && stderr.hasColors();
  return (line) => stderr.write(formatAsText(line, coloured));
}

export function formatAsText(line: string, coloured: boolean): string {
  const { time, level, module, msg = '', err, ...fields } = JSON.parse(line) as LogRecord;
  const paint = (colour: 'red' | 'yellow' | 'green' | 'dim', text: string): string =>
    coloured ? styleText(colour, text) : text;
  const clock = new Date(time).toTimeString().slice(0, 8);
  const details = Object.entries(fields).map(([name, value]) => ` ${name}=${JSON.stringify(value)}`);
  const stack = err === undefined ? [] : (err?.stack ?? JSON.stringify(err)).split('\n');
  return [
    `${paint('dim', clock)} ${paint(COLOURS[level] ?? 'dim', level.toUpperCase().padEnd(5))} ${module}: `,
    printable(String(msg)),
    paint('dim', printable(details.join(''))),
    ...stack.map((frame) => `\n    ${printable(frame)}`),
    '\n',
  ].join('');
}

import { styleText } from 'node:util';
import type { Command } from 'commander';
import { printable, printableLines } from '../log/printable.js';

const COLOUR_SEQUENCE = /(\p{Cc}\[\d+m)/u;
/** The sequences that painters have written. A command that paints must pass others' text through `printable` first. */
const ownColours = new Set<string>();

/** Prints lines, with every control character spelled out but for the command's own colours. */
export function print(text: string): void {
  const parts = text.split(COLOUR_SEQUENCE).map((part) => (ownColours.has(part) ? part : printableLines(part)));
  if (text) process.stdout.write(`${parts.join('')}\n`);
}

/** One line on standard error. It may hold anyone's text. */
export function warn(message: string): void {
  process.stderr.write(`agent: ${printable(message)}\n`);
}

export function printJson(data: unknown): void {
  print(JSON.stringify(data, undefined, 2));
}

/** Every command that prints data takes `--json`; {@link printData} obeys it. */
export function withJson(command: Command): Command {
  return command.option('--json', 'print JSON');
}

export function printData<T>(command: Command, data: T, forPeople: (data: T) => string): void {
  if (command.opts<{ json?: true }>().json) printJson(data);
  else print(forPeople(data));
}

export type Colour = Parameters<typeof styleText>[0];
export type Painter = (colour: Colour, text: string) => string;

/** It colours text only for a terminal that takes colours. */
export function createPainter(stream: NodeJS.WriteStream): Painter {
  const hasColours = stream.isTTY && stream.hasColors();
  return (colour, text) => {
    if (!hasColours || !text) return text;
    const style = (inner: string): string => styleText(colour, inner, { validateStream: false });
    for (const sequence of style(' ').split(COLOUR_SEQUENCE)) ownColours.add(sequence);
    return style(text);
  };
}

/** A longer line is broken, so that output with no line ends is not held back without limit. */
const MAX_LINE_BYTES = 2 ** 20;

/**
 * Returns a function that turns a container's output into whole lines, each after `prefix`, so that the lines of several
 * containers do not mix. Called with nothing, it gives the last line if that has no newline.
 */
export function createLinePrefixer(prefix: string): (chunk?: Buffer) => Buffer {
  let partial = '';
  return (chunk) => {
    // Latin-1 carries any bytes unchanged.
    const lines = (partial + (chunk?.toString('latin1') ?? '')).split('\n');
    partial = lines.pop() ?? '';
    if (partial.length > (chunk ? MAX_LINE_BYTES : 0)) {
      lines.push(partial);
      partial = '';
    }
    return Buffer.from(lines.map((line) => `${prefix}${line}\n`).join(''), 'latin1');
  };
}

type Rows = readonly (readonly (string | number)[])[];

/** Lines up rows in columns, as kubectl does. The cells may hold anyone's text. It widens `widths` to fit them. */
export function table(rows: Rows, widths: number[] = []): string {
  const cells = rows.map((row) => row.map((cell) => printable(String(cell))));
  for (const row of cells) row.forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, cell.length)));
  const lines = cells.map((row) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join('   '));
  return lines.map((line) => line.trimEnd()).join('\n');
}

/** Prints a table whose rows come over time. Columns only grow, and the headings come with the first rows. */
export function createRowPrinter(headings: Rows): (rows: Rows) => void {
  const widths: number[] = [];
  return (rows) => {
    if (rows.length > 0) print(table(widths.length === 0 ? [...headings, ...rows] : rows, widths));
  };
}

/** In the largest unit of which there are at least two. */
export function formatAge(time: string): string {
  const seconds = Math.max(0, Date.now() - Date.parse(time)) / 1000;
  const units = Object.entries({ d: 86_400, h: 3600, m: 60 });
  const [unit, size] = units.find(([, each]) => seconds >= 2 * each) ?? ['s', 1];
  return `${Math.floor(seconds / size)}${unit}`;
}

/** As Kuscia prints sizes: `1.5 GB`, in powers of 1024. */
export function formatSize(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  return power === 0 ? `${bytes} B` : `${(bytes / 1024 ** power).toFixed(1)} ${'KMGT'[power - 1]}B`;
}

export function formatCount(count: number, noun: string): string {
  return `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;
}

export function listSome(names: string[], limit = 8): string {
  return names.slice(0, limit).join(', ') + (names.length > limit ? ` and ${names.length - limit} more` : '');
}

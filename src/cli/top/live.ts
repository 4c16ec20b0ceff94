import { createInterface, emitKeypressEvents, type Key } from 'node:readline';
import { styleText } from 'node:util';
import type { Snapshot } from '../../agent/snapshot.js';
import { errorMessage } from '../../errors/errors.js';
import type { Layout } from '../../host/layout.js';
import { sleep, untilAborted, withTimeout } from '../../time/timers.js';
import { createPainter, type Painter } from '../output.js';
import { explainPod } from '../why/inquire.js';
import { computeLoad, FIRST_RATE_MS, type Order } from './load.js';
import { TopView } from './view.js';

export interface LiveOptions {
  take: (signal: AbortSignal) => Promise<Snapshot>;
  first: Snapshot;
  namespace?: string;
  order: Order;
  intervalMs: number;
  layout: Layout;
}

/** The alternate screen, with no cursor and no wrapping of long lines. */
const ENTER = '\x1b[?1049h\x1b[?25l\x1b[?7l';
const LEAVE = '\x1b[?7h\x1b[?25h\x1b[?1049l';
const ANSWER_TIMEOUT_MS = 10_000;
const ESCAPE_TIMEOUT_MS = 50;

/** Shows the node until its user quits, through restarts of the agent. The terminal is put back however it ends. */
export async function watchLive({ take, first, namespace, order, intervalMs, layout }: LiveOptions): Promise<void> {
  const { stdin, stdout } = process;
  const view = new TopView(computeLoad(first, first), order, namespace);
  const ended = new AbortController();
  const end = (): void => ended.abort();
  const inColour = createPainter(stdout);
  // The chosen row must show even where colours are turned off.
  const paint: Painter = (colour, text) =>
    colour === 'inverse' ? styleText(colour, text, { validateStream: false }) : inColour(colour, text);

  const draw = (): void => {
    if (ended.signal.aborted) return;
    const lines = view.lines(stdout.columns || 80, stdout.rows || 24, paint);
    stdout.write(lines.map((line, row) => `\x1b[${row + 1}H\x1b[2K${line}`).join(''));
  };
  const ask = async (): Promise<void> => {
    const { inquiry } = view;
    if (!inquiry) return;
    inquiry.answer = await explainPod(layout, inquiry.pod).catch(errorMessage);
    draw();
  };
  const follow = async (): Promise<void> => {
    let before = first;
    for (await sleep(FIRST_RATE_MS, ended.signal); !ended.signal.aborted; await sleep(intervalMs, ended.signal)) {
      try {
        const now = await withTimeout(ANSWER_TIMEOUT_MS, ended.signal, take);
        view.load = computeLoad(before, now);
        view.fault = undefined;
        before = now;
        await ask();
      } catch (error) {
        view.fault = errorMessage(error);
      }
      draw();
    }
  };

  // Only an interface can set how long a lone Escape is taken for the start of another key.
  emitKeypressEvents(stdin, createInterface({ input: stdin, terminal: false, escapeCodeTimeout: ESCAPE_TIMEOUT_MS }));
  stdin.setRawMode(true).on('end', end).on('error', end);
  stdin.on('keypress', (_, key: Key) => {
    if (!view.press(key)) return end();
    if (!view.inquiry?.answer) void ask();
    draw();
  });
  stdout.on('resize', draw);
  process
    .on('SIGINT', end)
    .on('SIGTERM', end)
    .on('SIGHUP', end)
    .on('exit', () => stdout.write(LEAVE));
  stdout.write(ENTER);
  draw();
  await Promise.race([follow(), untilAborted(ended.signal)]);
}

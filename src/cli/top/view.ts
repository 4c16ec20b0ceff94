import type { Key } from 'node:readline';
import type { Explanation } from '../../explain/explain.js';
import { printable } from '../../log/printable.js';
import type { Painter } from '../output.js';
import { describe } from '../why/describe.js';
import { type Load, type Order, type PodLoad, selectPods } from './load.js';
import { fitToWidth, renderHeader, renderPods } from './render.js';

const ORDER_KEYS = new Map<string | undefined, Order>([
  ['c', 'cpu'],
  ['m', 'memory'],
  ['r', 'restarts'],
  ['a', 'age'],
  ['n', 'name'],
]);
const LIST_HELP = 'q quit  ↑↓ choose  enter why  / search  sort: [c]pu [m]em [r]estart [a]ge [n]ame';
const WHY_HELP = 'q quit  ↑↓ scroll  enter or esc back';
const PAGE = 10;
const MOVES = new Map<string | undefined, number>([
  ['up', -1],
  ['k', -1],
  ['down', 1],
  ['j', 1],
  ['pageup', -PAGE],
  ['pagedown', PAGE],
  ['home', Number.NEGATIVE_INFINITY],
  ['end', Number.POSITIVE_INFINITY],
]);

/** What the live view shows, and what keys do to it. It touches neither the terminal nor the agent. */
export class TopView {
  load: Load;
  /** Why the figures are not renewed. */
  fault: string | undefined;
  /** The pod that is asked about, with the answer once it has come. */
  inquiry: { pod: PodLoad; answer?: Explanation | string; scroll: number } | undefined;
  readonly #namespace: string | undefined;
  #order: Order;
  #search = '';
  #isTyping = false;
  /** By UID, so that the mark stays on its pod when the order changes. Until a pod is chosen, it is on the first. */
  #selected: string | undefined;
  #firstRow = 0;

  constructor(load: Load, order: Order, namespace?: string) {
    this.load = load;
    this.#order = order;
    this.#namespace = namespace;
  }

  /** Returns false if the key ends the view. */
  press({ name, ctrl, sequence = '' }: Key): boolean {
    if (ctrl) return name !== 'c' && name !== 'd';
    const isEnter = name === 'return' || name === 'enter';
    const move = MOVES.get(name);
    if (this.#isTyping) {
      if (name === 'escape') this.#search = '';
      else if (name === 'backspace') this.#search = this.#search.slice(0, -1);
      else if (/^\P{C}$/u.test(sequence)) this.#search += sequence;
      this.#isTyping = !isEnter && name !== 'escape';
    } else if (name === 'q') {
      return false;
    } else if (this.inquiry) {
      this.inquiry.scroll += move ?? 0;
      if (isEnter || name === 'escape') this.inquiry = undefined;
    } else {
      const { pods, index } = this.#rows();
      const pod = pods[clamp(index + (move ?? 0), pods.length - 1)];
      if (move || isEnter) this.#selected = pod?.uid;
      if (isEnter && pod) this.inquiry = { pod, scroll: 0 };
      if (name === 'escape') this.#search = '';
      this.#isTyping = sequence === '/';
      this.#order = ORDER_KEYS.get(name) ?? this.#order;
    }
    return true;
  }

  /** Exactly `height` lines. */
  lines(width: number, height: number, paint: Painter): string[] {
    const header = [...renderHeader(this.load, { paint, width }), ''];
    const room = Math.max(1, height - header.length - 1);
    const body = this.inquiry
      ? this.#renderAnswer(this.inquiry, width, room, paint)
      : this.#renderList(width, room, paint);
    const lines = [...header, ...body, ...Array<string>(room).fill('')].slice(0, height - 1);
    return [...lines, paint(this.fault ? 'red' : 'dim', fitToWidth(printable(this.#renderFooter()), width))];
  }

  #rows(): { pods: PodLoad[]; index: number } {
    const pods = selectPods(this.load.pods, { namespace: this.#namespace, order: this.#order, search: this.#search });
    return {
      pods,
      index: Math.max(
        0,
        pods.findIndex(({ uid }) => uid === this.#selected),
      ),
    };
  }

  #renderList(width: number, room: number, paint: Painter): string[] {
    const { pods, index } = this.#rows();
    const [heading = '', ...rows] = renderPods(pods, { paint, width, order: this.#order, selected: pods[index]?.uid });
    if (rows.length === 0) return [heading, paint('dim', this.#search ? 'No pod fits the search.' : 'No pods.')];
    const isCut = rows.length > room - 1;
    const shown = Math.max(1, room - (isCut ? 2 : 1));
    this.#firstRow = clamp(Math.min(index, Math.max(this.#firstRow, index - shown + 1)), rows.length - shown);
    const place = isCut ? [paint('dim', `${this.#firstRow + 1} to ${this.#firstRow + shown} of ${rows.length}`)] : [];
    return [heading, ...rows.slice(this.#firstRow, this.#firstRow + shown), ...place];
  }

  #renderAnswer(inquiry: NonNullable<TopView['inquiry']>, width: number, room: number, paint: Painter): string[] {
    const { answer = '' } = inquiry;
    const lines =
      typeof answer === 'string' ? [fitToWidth(printable(answer), width)] : describe(answer, { paint, width });
    inquiry.scroll = clamp(inquiry.scroll, lines.length - room);
    return lines.slice(inquiry.scroll, inquiry.scroll + room);
  }

  #renderFooter(): string {
    if (this.#isTyping) return `search: ${this.#search}_`;
    if (this.fault) return `q quit  These figures are old: ${this.fault}`;
    if (this.inquiry) return WHY_HELP;
    return this.#search ? `search: ${this.#search}  esc clear  ${LIST_HELP}` : LIST_HELP;
  }
}

function clamp(value: number, most: number): number {
  return Math.max(0, Math.min(value, most));
}

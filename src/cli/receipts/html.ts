import { printable } from '../../log/printable.js';

/** Markup that is safe to put in a page. Only {@link html} makes it. */
class Html {
  constructor(readonly markup: string) {}
}

export type { Html };
export type Content = Html | string | number | false | undefined | Content[];

/** A template whose values are text, in elements and in quoted attributes, unless they came from another such template. */
export function html(parts: TemplateStringsArray, ...values: Content[]): Html {
  return new Html(parts.reduce((markup, part, at) => markup + render(values[at - 1]) + part));
}

function render(content: Content): string {
  if (content instanceof Html) return content.markup;
  if (Array.isArray(content)) return content.map(render).join('');
  if (content === false || content === undefined) return '';
  return printable(String(content)).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

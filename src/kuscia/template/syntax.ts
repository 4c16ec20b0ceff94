import { UserError } from '../../errors/errors.js';
import { shorten, type Value } from './values.js';

/** `fields` are the `.Name` steps that follow the term. */
export type Operand = Term & { fields: string[] };

export type Term =
  | { is: 'constant'; value: Value }
  | { is: 'dot' }
  | { is: 'variable'; name: string }
  | { is: 'function'; name: string }
  | { is: 'group'; pipeline: Pipeline };

export type Command = [Operand, ...Operand[]];

export interface Pipeline {
  /** The variables before `:=` or `=`. */
  targets: string[];
  declares: boolean;
  commands: Command[];
}

export type Statement = { line: number } & (
  | { is: 'text'; text: string }
  | { is: 'query'; path: string }
  | { is: 'action'; pipeline: Pipeline }
  | { is: 'if' | 'with' | 'range'; pipeline: Pipeline; body: Statement[]; otherwise: Statement[] }
  | { is: 'template'; name: string; pipeline?: Pipeline }
  | { is: 'break' | 'continue' }
);

export interface Program {
  main: Statement[];
  /** What `define` and `block` have named. */
  named: Map<string, Statement[]>;
}

export class TemplateError extends UserError {
  override readonly name = 'TemplateError';

  constructor(file: string, line: number, problem: string) {
    super(shorten(`${file}:${line}: ${problem}`));
  }
}

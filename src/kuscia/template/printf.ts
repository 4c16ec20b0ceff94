// Go's fmt, for the kinds of value that a template has. A verb that does not fit prints `%!d(string=…)`, as there.
import { formatFloat } from './floats.js';
import { checkSize, Fault, getTypeName, hex, toBytes, toText, UNPRINTABLE, type Value, VariableMap } from './values.js';

interface Spec {
  flags: string;
  width?: number;
  precision?: number;
  verb: string;
}

const DIRECTIVE =
  /%(?=([-+# 0]*))\1(?:\[(\d+)\](?=\*))?(\*|\d+)?(?:\.(?:\[(\d+)\](?=\*))?(\*|\d*))?(?:\[(\d+)\])?([^][\x80-\xbf]{0,3})?/g;
const WIDEST = 1_000_000;
/** A short format can repeat an argument without end, and the work is paid for only afterwards. */
const LONGEST = 2 << 20;
const RADIX: Record<string, [radix: number, prefix: string]> = {
  v: [10, ''],
  d: [10, ''],
  b: [2, '0b'],
  o: [8, '0'],
  O: [8, '0o'],
  x: [16, '0x'],
  X: [16, '0x'],
};

/** As `%v` prints it. */
export function formatValue(value: Value): string {
  return typeof value === 'string' ? value : format(value, { flags: '', verb: 'v' });
}

export function printf(template: string, args: Value[]): string {
  let next = 0;
  let reordered = false;
  let size = 0;
  const moveTo = (position?: string): void => {
    if (position === undefined) return;
    next = Number(position) - 1;
    reordered = true;
  };
  const amount = (position?: string, written?: string): number | undefined => {
    if (written === undefined) return undefined;
    moveTo(position);
    const value = written === '*' ? args[next++] : BigInt(written.slice(0, 20));
    if (typeof value === 'bigint' && Math.abs(Number(value)) <= WIDEST) return Number(value);
    throw new Fault(`a width or precision must be an integer up to ${WIDEST}`);
  };
  const expand = (_: string, flags: string, ...parts: (string | undefined)[]): string => {
    const [width, precision = -1] = [amount(parts[0], parts[1]), amount(parts[2], parts[3])];
    const verb = parts[5];
    moveTo(parts[4]);
    if (verb === undefined) return '%!(NOVERB)';
    if (verb === '%') return '%';
    if (next < 0 || next >= args.length) return `%!${verb}(${parts[4] ? 'BADINDEX' : 'MISSING'})`;
    const text = format(args[next++], {
      flags: width && width < 0 ? `${flags}-` : flags,
      width: width && Math.abs(width),
      precision: precision < 0 ? undefined : precision,
      verb,
    });
    size += text.length;
    if (size > LONGEST) throw new Fault(`printf's result passes the limit of ${LONGEST >> 20} MiB`);
    return text;
  };
  const text = template.replace(DIRECTIVE, expand);
  if (reordered || next >= args.length) return text;
  const extra = args.slice(next).map((arg) => formatWithType(arg, { flags: '', verb: 'v' }));
  return `${text}%!(EXTRA ${extra.join(', ')})`;
}

function format(value: Value, spec: Spec): string {
  if (spec.verb === 'T') return pad(getTypeName(value).slice(0, spec.precision), spec);
  // In `%+v` the flag asks for field names, not for a sign.
  const fitted = formatIfFit(value, spec.verb === 'v' ? { ...spec, flags: spec.flags.replaceAll('+', '') } : spec);
  return fitted ?? `%!${spec.verb}(${formatWithType(value, spec)})`;
}

function formatWithType(value: Value, spec: Spec): string {
  const plain = { ...spec, flags: spec.flags.replaceAll('#', ''), verb: 'v' };
  return value === undefined ? '<nil>' : `${getTypeName(value)}=${formatIfFit(value, plain)}`;
}

function formatIfFit(value: Value, spec: Spec): string | undefined {
  if (value instanceof VariableMap) {
    let pairs = '';
    for (const name of value.names()) {
      pairs += ` ${format(name, spec)}:${format(value.get(name), spec)}`;
      checkSize(pairs.length);
    }
    return `map[${pairs.slice(1)}]`;
  }
  if (typeof value === 'string') return formatString(value, spec);
  if (typeof value === 'bigint') return formatInteger(value, spec);
  if (typeof value === 'number') {
    const digits = formatFloat(Math.abs(value), spec.verb, spec.precision);
    return digits && padNumber(value < 0 || Object.is(value, -0), digits, spec);
  }
  const fits = spec.verb === 'v' || (spec.verb === 't' && value !== undefined);
  return fits ? pad(String(value ?? '<nil>'), spec) : undefined;
}

function formatString(bytes: string, spec: Spec): string | undefined {
  const { verb, flags, precision } = spec;
  if (verb === 'x' || verb === 'X') {
    const prefix = flags.includes('#') && bytes && precision !== 0 ? '0x' : '';
    const digits = Buffer.from(bytes.slice(0, precision), 'latin1').toString('hex');
    const text = prefix + (flags.includes(' ') ? digits.replace(/..(?!$)/g, `$& ${prefix}`) : digits);
    return pad(verb === 'X' ? text.toUpperCase() : text, spec);
  }
  const cut = precision === undefined ? bytes : takeCharacters(bytes, precision);
  if (verb === 'q' && flags.includes('#') && !/[^\t -_a-~\x80-\xff]/.test(cut)) return pad(`\`${cut}\``, spec);
  if (verb === 'q' || (verb === 'v' && flags.includes('#'))) return pad(quote(cut, '"', flags), spec);
  return verb === 's' || verb === 'v' ? pad(cut, spec) : undefined;
}

function formatInteger(value: bigint, spec: Spec): string | undefined {
  const { verb, flags, precision } = spec;
  if (verb === 'c' || verb === 'q') {
    const character = toBytes(value < 0 || value > 0x10ffff ? '\ufffd' : String.fromCodePoint(Number(value)));
    return pad(verb === 'c' ? character : quote(character, "'", flags), spec);
  }
  if (verb === 'U') return pad(`U+${BigInt.asUintN(64, value).toString(16).toUpperCase().padStart(4, '0')}`, spec);
  const [radix, prefix] = RADIX[verb] ?? [];
  if (radix === undefined) return undefined;
  const signWidth = value < 0 || /[+ ]/.test(flags) ? 1 : 0;
  const least = precision ?? (padsWithZeros(spec) ? (spec.width ?? 0) - signWidth : 0);
  const digits =
    value === 0n && precision === 0 ? '' : (value < 0 ? -value : value).toString(radix).padStart(least, '0');
  const prefixed = (flags.includes('#') || verb === 'O') && !(verb === 'o' && digits.startsWith('0'));
  const text = (prefixed ? prefix : '') + digits;
  return padNumber(value < 0, verb === 'X' ? text.toUpperCase() : text, { ...spec, flags: flags.replaceAll('0', '') });
}

function quote(bytes: string, mark: string, flags: string): string {
  checkSize(bytes.length * 4);
  const escaped = toText(bytes)
    .replace(mark === '"' ? /["\\]/g : /['\\]/g, '\\$&')
    .replace(flags.includes('+') ? /[^ -~]/gu : UNPRINTABLE, (character) => {
      const code = character.codePointAt(0) ?? 0;
      if (code >= 7 && code <= 13) return `\\${'abtnvfr'.charAt(code - 7)}`;
      if (code < 0x80) return `\\x${hex(code, 2)}`;
      return code > 0xffff ? `\\U${hex(code, 8)}` : `\\u${hex(code, 4)}`;
    });
  return mark + toBytes(escaped) + mark;
}

function takeCharacters(bytes: string, count: number): string {
  return toBytes(
    Array.from(toText(bytes.slice(0, count * 4)))
      .slice(0, count)
      .join(''),
  );
}

function padsWithZeros({ flags }: Spec): boolean {
  return flags.includes('0') && !flags.includes('-');
}

function padNumber(negative: boolean, digits: string, spec: Spec): string {
  const sign = negative ? '-' : (['+', ' '].find((flag) => spec.flags.includes(flag)) ?? '');
  return padsWithZeros(spec) ? sign + digits.padStart((spec.width ?? 0) - sign.length, '0') : pad(sign + digits, spec);
}

/** Widths count characters, not bytes. */
function pad(bytes: string, spec: Spec): string {
  if (!spec.width) return bytes;
  const missing = Math.max(0, spec.width - bytes.replace(/[\x80-\xbf]+/g, '').length);
  const padding = (padsWithZeros(spec) ? '0' : ' ').repeat(missing);
  return spec.flags.includes('-') ? bytes + padding : padding + bytes;
}

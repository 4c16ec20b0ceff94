/** Decimal digits `d.ddd`, times ten to the `exponent`. */
interface Decimal {
  digits: string;
  exponent: number;
}

/** A number that is not negative, as Go's `%e`, `%f`, `%g` or `%v` prints it; undefined for any other verb. */
export function formatFloat(value: number, verb: string, precision: number | undefined): string | undefined {
  const places = precision ?? 6;
  const exact = toDecimal(value, 100);
  switch (verb) {
    case 'f':
    case 'F':
      return formatPlain(round(exact, exact.exponent + 1 + places), places);
    case 'e':
    case 'E':
      return formatScientific(round(exact, places + 1), places, verb);
    case 'g':
    case 'G':
    case 'v': {
      const { digits, exponent } = precision === undefined ? toDecimal(value) : round(exact, precision || 1);
      const short = { digits: digits.replace(/0+$/, '') || '0', exponent };
      const widest = precision === undefined ? 6 : precision || 1;
      return exponent < -4 || exponent >= widest
        ? formatScientific(short, short.digits.length - 1, verb === 'G' ? 'E' : 'e')
        : formatPlain(short, Math.max(short.digits.length - 1 - exponent, 0));
    }
    default:
      return undefined;
  }
}

/** With no `places`, the fewest digits that tell the number from its neighbours. */
function toDecimal(value: number, places?: number): Decimal {
  const [mantissa = '', exponent] = value.toExponential(places).split('e');
  return { digits: mantissa.replace('.', ''), exponent: Number(exponent) };
}

/** Go rounds a half to the even digit, where `toFixed` rounds it up. */
function round({ digits, exponent }: Decimal, count: number): Decimal {
  if (count < 0) return { digits: '0', exponent: 0 };
  const kept = digits.slice(0, count);
  const rest = digits.slice(count).replace(/0+$/, '');
  if (rest < '5' || (rest === '5' && BigInt(kept) % 2n === 0n)) return { digits: kept, exponent };
  const raised = String(BigInt(kept) + 1n);
  return { digits: raised, exponent: exponent + raised.length - kept.length };
}

function formatPlain({ digits, exponent }: Decimal, places: number): string {
  const point = Math.max(exponent, 0) + 1;
  const all = ('0'.repeat(Math.max(-exponent, 0)) + digits).padEnd(point + places, '0');
  return all.slice(0, point) + (places > 0 ? `.${all.slice(point, point + places)}` : '');
}

function formatScientific({ digits, exponent }: Decimal, places: number, letter: string): string {
  const power = String(Math.abs(exponent)).padStart(2, '0');
  return `${formatPlain({ digits, exponent: 0 }, places)}${letter}${exponent < 0 ? '-' : '+'}${power}`;
}

// Kubernetes quantities, such as `100m`, `1.5Gi` and `12e6`. Arithmetic is exact: `1.1` cores are 1100m, never 1101m.
import { UserError } from '../errors/errors.js';

/** YAML and JSON allow a bare number wherever a quantity goes. */
export type Quantity = string | number;

const FORM = /^([+-]?)(?=\.?\d)(\d{0,64})(?:\.(\d{0,64}))?(?:([KMGTPE])i|([numkMGTPE])|[eE]([+-]?\d{1,9}))?$/;
const BINARY_PREFIXES = 'KMGTPE';
const DECIMAL_EXPONENTS: Record<string, number> = { n: -9, u: -6, m: -3, k: 3, M: 6, G: 9, T: 12, P: 15, E: 18 };
const NANOS_PER_UNIT = 10n ** 9n;
const MOST_NANOS = (2n ** 63n - 1n) * NANOS_PER_UNIT;

export function isQuantity(value: unknown): value is Quantity {
  return (typeof value === 'string' || typeof value === 'number') && FORM.test(String(value).trim());
}

/** The value in base units (cores, bytes). To add or compare values exactly, use {@link milliValue}. */
export function parseQuantity(quantity: Quantity): number {
  return Number(`${toNanos(quantity)}e-9`);
}

/** The value in thousandths, rounded up, as Kubernetes counts processors. */
export function milliValue(quantity: Quantity): number {
  return Number(divideUp(toNanos(quantity), 10n ** 6n));
}

/** The value in whole units, rounded up, as Kubernetes counts bytes and devices. */
export function wholeValue(quantity: Quantity): number {
  return Number(divideUp(toNanos(quantity), NANOS_PER_UNIT));
}

/** Bytes with the largest binary suffix that loses nothing, as the API server writes them: `512Mi`, `1025Ki`, `1001`. */
export function formatBytes(bytes: number): string {
  let value = BigInt(Math.ceil(bytes));
  let suffix = '';
  for (const prefix of BINARY_PREFIXES) {
    if (value === 0n || value % 1024n !== 0n) break;
    value /= 1024n;
    suffix = `${prefix}i`;
  }
  return `${value}${suffix}`;
}

/** Cores as `2` or `1500m`. */
export function formatCores(cores: number): string {
  const millis = Math.round(cores * 1000);
  return millis % 1000 === 0 ? String(millis / 1000) : `${millis}m`;
}

/** Kubernetes keeps nine decimal places, rounds away from zero, and caps at the largest 64-bit integer. */
function toNanos(quantity: Quantity): bigint {
  const match = FORM.exec(String(quantity).trim());
  if (!match) {
    throw new UserError(
      `${JSON.stringify(quantity)} is not a quantity; write a number with a suffix like 500m, 64Mi or 2G`,
    );
  }
  const [, sign, whole, fraction = '', binary, decimal = '', exponent = 0] = match;
  const digits = BigInt(`${whole}${fraction}`) << BigInt(binary ? 10 * (BINARY_PREFIXES.indexOf(binary) + 1) : 0);
  const power = 9 - fraction.length + (DECIMAL_EXPONENTS[decimal] ?? Number(exponent));
  // Beyond 10^200 either way the result is the cap or one nano, so a huge exponent need not cost time.
  const scale = 10n ** BigInt(Math.min(Math.abs(power), 200));
  const nanos = power >= 0 ? digits * scale : divideUp(digits, scale);
  const capped = nanos > MOST_NANOS ? MOST_NANOS : nanos;
  return sign === '-' ? -capped : capped;
}

function divideUp(value: bigint, divisor: bigint): bigint {
  return value < 0n ? -divideUp(-value, divisor) : (value + divisor - 1n) / divisor;
}

export interface Backoff {
  initialMs: number;
  maxMs: number;
  /** Growth per failure; 2 unless given. */
  factor?: number;
  /** The delay is spread by up to this share either way, so that many clients do not return in step. */
  jitter?: number;
}

/** How long to wait after `failures` (1 or more) failures in a row. */
export function delayAfter(failures: number, { initialMs, maxMs, factor = 2, jitter = 0 }: Backoff): number {
  const delay = Math.min(initialMs * factor ** (failures - 1), maxMs);
  return Math.round(delay * (1 + jitter * (2 * Math.random() - 1)));
}

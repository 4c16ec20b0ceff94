import { setTimeout as delay } from 'node:timers/promises';
import { inspect, isDeepStrictEqual } from 'node:util';

export interface WaitOptions {
  /** 60 unless given: a deadline is there to end a failed test, never to time a passing one. */
  seconds?: number;
  everyMs?: number;
}

type Truthy<T> = Exclude<T, false | 0 | '' | null | undefined>;

/** Calls `check` until it gives something truthy, and returns that. A check that throws is tried again too. */
export async function waitFor<T>(what: string, check: () => T, options: WaitOptions = {}): Promise<Truthy<Awaited<T>>> {
  const { seconds = 60, everyMs = 25 } = options;
  const deadline = performance.now() + seconds * 1000;
  for (;;) {
    let failure = '';
    try {
      const result = await check();
      if (result) return result as Truthy<Awaited<T>>;
    } catch (error) {
      failure = `: ${String(error)}`;
    }
    if (performance.now() > deadline) throw new Error(`waited ${seconds} s for ${what}${failure}`);
    await delay(everyMs);
  }
}

/** Waits until `read` gives `expected`, and otherwise says what it last gave. */
export async function waitForValue<T>(read: () => T | Promise<T>, expected: T, options?: WaitOptions): Promise<void> {
  const check = async () => {
    const actual = await read();
    if (!isDeepStrictEqual(actual, expected)) throw new Error(`it is ${inspect(actual, { depth: 8 })}`);
    return true;
  };
  await waitFor(inspect(expected, { depth: 8 }), check, options);
}

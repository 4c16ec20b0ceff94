// Built on the global timers, so that tests can put a fake clock in their place.

/** Node.js fires a longer timer at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Waits `ms`, or less if `signal` aborts. Never rejects: a loop tests `signal.aborted` itself. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', wake);
      resolve();
    };
    const timer = setTimeout(wake, Math.min(Math.max(ms, 0), LONGEST_TIMER_MS));
    signal?.addEventListener('abort', wake);
  });
}

/** Like `sleep`, to a moment of `performance.now()`. A timer may fire a little early by that clock; this never does. */
export async function sleepUntil(time: number, signal?: AbortSignal): Promise<void> {
  while (!signal?.aborted && performance.now() < time) await sleep(Math.ceil(time - performance.now()), signal);
}

/**
 * Like `sleep`, to the next multiple of `periodMs` on this process's clock. Waking is most of what an idle agent
 * spends, and chores that are timed so share one wake-up.
 */
export function sleepToNextPeriod(periodMs: number, signal?: AbortSignal): Promise<void> {
  // A timer may fire a little early, which must not count as the period before.
  const slackMs = periodMs / 100;
  return sleep(periodMs + slackMs - ((performance.now() + slackMs) % periodMs), signal);
}

export function untilAborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal.aborted) resolve();
    else signal.addEventListener('abort', () => resolve(), { once: true });
  });
}

/**
 * Runs `work` with a signal that aborts after `ms` (with a `TimeoutError`) or when `parent` does.
 * Unlike `AbortSignal.any`, it leaves nothing attached to a long-lived parent.
 */
export async function withTimeout<T>(
  ms: number,
  parent: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  parent?.throwIfAborted();
  const controller = new AbortController();
  const follow = (): void => controller.abort(parent?.reason);
  const expire = (): void => controller.abort(new DOMException(`timed out after ${ms / 1000} s`, 'TimeoutError'));
  const timer = setTimeout(expire, Math.min(ms, LONGEST_TIMER_MS));
  parent?.addEventListener('abort', follow);
  try {
    return await work(controller.signal);
  } finally {
    clearTimeout(timer);
    parent?.removeEventListener('abort', follow);
  }
}

/** Waits for `work`, but no longer than `ms` or until `parent` aborts. The work goes on. Rejects if `parent` already has. */
export async function waitAtMost(ms: number, parent: AbortSignal | undefined, work: Promise<unknown>): Promise<void> {
  await withTimeout(ms, parent, (late) => Promise.race([work, untilAborted(late)]));
}

/** The first of the times that are set, if any is. */
export function earliest(times: (number | undefined)[]): number | undefined {
  const known = times.filter((time) => time !== undefined);
  return known.length > 0 ? Math.min(...known) : undefined;
}

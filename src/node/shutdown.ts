// kubelet's graceful node shutdown.
import type { Logger } from 'pino';
import { errorMessage, UserError } from '../errors/errors.js';
import { inhibitShutdown, readMaxDelayMs, requestMaxDelay, watchShutdown } from '../host/logind.js';
import { hasFinished } from '../pod-api/pod.js';
import { type PodRunner, type PodView, SHUT_DOWN } from '../pod-api/runner.js';
import { sleep, untilAborted, waitAtMost } from '../time/timers.js';
import type { LocalNode } from './local-node.js';

/** Pods of this priority and above, up to the next group's, get `period` milliseconds to stop. */
export interface ShutdownGroup {
  priority: number;
  period: number;
}

export interface ShutdownOptions {
  groups: ShutdownGroup[];
  node: Pick<LocalNode, 'setShuttingDown'>;
  runner: Pick<PodRunner, 'list' | 'stop'>;
  log: Logger;
}

/** Time for the last statuses to reach the API server. */
const STATUS_FLUSH_MS = 1000;
const RELOAD = { tries: 10, everyMs: 200 };

/** Delays each shutdown of the machine until the pods have stopped. Runs until `signal` aborts, or logind is lost. */
export async function guardShutdown(options: ShutdownOptions, signal: AbortSignal): Promise<void> {
  const { groups, node, log } = options;
  const totalMs = groups.reduce((sum, { period }) => sum + period, 0);
  await ensureDelay(totalMs, log);
  let isShuttingDown = false;
  let changed = new AbortController();
  const watch = watchShutdown((value) => {
    isShuttingDown = value;
    changed.abort();
  });
  const wake = (): void => changed.abort();
  signal.addEventListener('abort', wake);
  const until = async (wanted: boolean): Promise<void> => {
    while (isShuttingDown !== wanted && !signal.aborted) {
      changed = new AbortController();
      await Promise.race([untilAborted(changed.signal), watch.failed]);
    }
  };

  try {
    while (!signal.aborted) {
      const lock = inhibitShutdown('Pods need time to stop');
      try {
        await Promise.race([until(true), lock.failed]);
        if (signal.aborted) return;
        log.warn('the machine is shutting down; stopping the pods');
        node.setShuttingDown(true);
        await stopInOrder(options, () => isShuttingDown, signal);
      } finally {
        lock.stop();
      }
      await until(false);
      // An agent that is stopped in the shutdown must not call the node ready again.
      if (signal.aborted) return;
      log.info('the shutdown was called off');
      node.setShuttingDown(false);
    }
  } finally {
    signal.removeEventListener('abort', wake);
    watch.stop();
  }
}

async function ensureDelay(neededMs: number, log: Logger): Promise<void> {
  try {
    if ((await readMaxDelayMs()) >= neededMs) return;
    await requestMaxDelay(neededMs);
    for (let tries = 0; tries < RELOAD.tries; tries++) {
      await sleep(RELOAD.everyMs);
      if ((await readMaxDelayMs()) >= neededMs) return;
    }
  } catch (cause) {
    throw new UserError(`a graceful shutdown needs systemd-logind: ${errorMessage(cause)}`, { cause });
  }
  log.warn(`logind delays a shutdown for less than the pods' ${neededMs / 1000} s; raise InhibitDelayMaxSec`);
}

/** A pod from a file is left to the machine's own stop signal: failed, it would not start again after the boot. */
async function stopInOrder(
  { groups, runner }: ShutdownOptions,
  isShuttingDown: () => boolean,
  signal: AbortSignal,
): Promise<void> {
  const ascending = groups.toSorted((a, b) => a.priority - b.priority);
  const findGroup = ({ pod }: PodView): ShutdownGroup | undefined =>
    ascending.findLast(({ priority }) => priority <= (pod.spec.priority ?? 0)) ?? ascending[0];
  for (const group of ascending) {
    if (!isShuttingDown() || signal.aborted) return;
    const stops = runner
      .list()
      .filter((view) => view.source === 'api' && !hasFinished(view.status) && findGroup(view) === group)
      .map(({ pod }) => runner.stop(pod.metadata.uid, { verdict: SHUT_DOWN, maxGraceMs: group.period }));
    await waitAtMost(group.period, signal, Promise.allSettled(stops));
  }
  await sleep(STATUS_FLUSH_MS, signal);
}

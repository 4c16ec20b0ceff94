import { Cron } from 'croner';
import { parseDuration } from '../../time/duration.js';

/** Times are milliseconds since the epoch. */
export interface Schedule {
  /** The first time after `time`, if there is one. */
  findNext(time: number): number | undefined;
  /** The last time after `from` that is not after `to`, if there is one. */
  findLast(from: number, to: number): number | undefined;
}

/** A CronJob's schedule: five fields, a word such as `@daily`, or `@every 90s`. Throws if it is none of these. */
export function parseSchedule(text: string, timezone?: string): Schedule {
  const period = parseDuration(/^@every\s+(.*)/.exec(text.trim())?.[1] ?? '');
  if (period !== undefined) return repeatEvery(Math.max(Math.floor(period / 1000), 1) * 1000);

  // The library would take text with a colon for a single date.
  if (text.includes(':')) throw new Error('a schedule holds no colon');
  const cron = new Cron(text.trim().replaceAll('?', '*'), { mode: '5-part', sloppyRanges: true, timezone });
  const findNext = (time: number): number | undefined => cron.nextRun(new Date(time))?.getTime();
  return {
    findNext,
    findLast(from, to) {
      const first = findNext(from);
      if (first === undefined || first > to) return undefined;
      const last = cron.previousRuns(1, new Date(to + 1))[0]?.getTime() ?? first;
      return last > first && last <= to ? last : first;
    },
  };
}

function repeatEvery(period: number): Schedule {
  return {
    findNext: (time) => time + period,
    findLast: (from, to) => (to - from < period ? undefined : to - ((to - from) % period)),
  };
}

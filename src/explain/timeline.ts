import { allStatuses } from '../pod-api/pod.js';
import type { PodView } from '../pod-api/runner.js';

export interface TimelineEntry {
  step: string;
  /** RFC 3339. */
  at: string;
  /** Since the step before; 0 for the first. */
  tookMs: number;
}

type Moment = PodView['timeline'][number];

/** Times in a status are in whole seconds, rounded down. */
const ROUNDING_MS = 1000;

/** Where the time of a pod's start went. Of a start under an earlier agent, only what was stored is known. */
export function buildTimeline(view: PodView): TimelineEntry[] {
  const reached = sawTheStart(view) ? view.timeline : listStoredMoments(view);
  const isWaiting = view.status.phase === 'Pending' && !view.dropped;
  const moments = isWaiting ? [...reached, { step: 'waiting, until now', at: Date.now() }] : reached;
  return moments.map(({ step, at }, index) => ({
    step,
    at: new Date(at).toISOString(),
    tookMs: Math.round(at - (moments[index - 1]?.at ?? at)),
  }));
}

function sawTheStart({ timeline: [first], status, runs = {} }: PodView): boolean {
  if (!first || first.at - Date.parse(status.startTime ?? '') > 2 * ROUNDING_MS) return false;
  return Object.values(runs).every(({ startedAt = first.at }) => startedAt >= first.at);
}

/** The start of a later run is not the pod's, so it is left out. */
function listStoredMoments({ status }: PodView): Moment[] {
  const starts = allStatuses(status).map(({ name, state, restartCount }) => ({
    step: `container ${name} started`,
    at: restartCount === 0 ? Date.parse((state?.running ?? state?.terminated)?.startedAt ?? '') : Number.NaN,
  }));
  const moments = [{ step: 'seen', at: Date.parse(status.startTime ?? '') }, ...starts];
  return moments.filter(({ at }) => at > 0).sort((a, b) => a.at - b.at);
}

// What the agent has just done, for the kubelet API's counters. Without that API nobody listens, and nothing is kept.
import { channel } from 'node:diagnostics_channel';

export type Activity =
  /** `code` is the HTTP status, or 0 if no answer came. */
  | { kind: 'request'; method: string; server: string; code: number; seconds: number }
  | { kind: 'runtime'; operation: string; failed: boolean; seconds: number }
  | { kind: 'relist'; seconds: number }
  | { kind: 'eviction'; signal: string }
  | { kind: 'probe'; podUid: string; container: string; type: string; passed: boolean | undefined; seconds: number };

const activities = channel('skiff:activity');

export function publishActivity(activity: Activity): void {
  activities.publish(activity);
}

/** Calls `listener`, which must not throw, until the returned function is called. */
export function onActivity(listener: (activity: Activity) => void): () => void {
  const forward = (activity: unknown): void => listener(activity as Activity);
  activities.subscribe(forward);
  return () => activities.unsubscribe(forward);
}

/** The seconds since a moment of `performance.now()`. */
export function secondsSince(began: number): number {
  return (performance.now() - began) / 1000;
}

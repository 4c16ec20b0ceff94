// What `agent play` and the node say to each other: one request, and then events, each as a line of JSON.
import { join } from 'node:path';
import type { Layout } from '../../host/layout.js';
import type { Pod, PodStatus } from '../../kube/types.js';
import type { PodEvent } from '../../pod-api/source.js';
import type { JobResult } from '../workloads/record.js';
import type { Declared } from './declared.js';

/** The source of the pods of detached plays, and the name of its folder. */
export const DETACHED = 'detached';
/** The annotation that tells the pods of one detached play from those of another. */
export const PLAY_ID = 'skiff/play';

export type PlayRequest =
  /** Lasts until the caller ends its side or goes away. The node ends its own once the pods are gone. */
  | { action: 'run'; objects: Declared[] }
  | { action: 'detach'; objects: Declared[]; id: string; replaces: boolean }
  /** Of all detached plays, unless `keys` are given. */
  | { action: 'down'; keys?: string[] };

/** Each pod is announced before anything else is said of it. */
export type PlayEvent =
  | { pod: Pod; logFolder: string }
  | ({ uid: string } & PodUpdate)
  | { job: string; result: JobResult }
  | Outcome
  | { error: string };

export type PodUpdate = { status: PodStatus } | { event: PodEvent } | { stage: 'stopping' | 'gone' };

/** The answer to `detach` and `down`. */
export interface Outcome {
  /** Of the objects that were stored or removed. */
  keys: string[];
  /** Whether the node has nothing left to run, and ends. */
  isEnding: boolean;
}

export function getDetachedFolder(layout: Layout): string {
  return join(layout.state, 'sources', DETACHED);
}

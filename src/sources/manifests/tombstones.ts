// A job that has run is remembered after its manifest has gone, so that a file which comes back does not run it again.
import type { Pod } from '../../kube/types.js';
import { allStatuses } from '../../pod-api/pod.js';
import { STOPPED } from '../../pod-api/runner.js';
import type { Entry, Ledger, Tombstone } from './ledger.js';
import { wasRejected } from './recreate-backoff.js';

const MAX_TOMBSTONES = 1000;

/** What to keep of a deleted pod. Undefined if the same manifest is to run again. */
export function createTombstone({ digest, pod, restarts }: Entry): Tombstone | undefined {
  const { metadata, spec, status } = pod;
  if (!status || restarts || wasRejected(pod)) return undefined;
  const isDone =
    status.reason === STOPPED.reason ||
    (spec.restartPolicy === 'Never' && allStatuses(status).some(({ containerID }) => containerID)) ||
    (spec.restartPolicy === 'OnFailure' && (status.phase === 'Succeeded' || status.reason === 'DeadlineExceeded'));
  return isDone ? { digest, uid: metadata.uid, creationTimestamp: metadata.creationTimestamp, status } : undefined;
}

/** The pod as it ended, if `tombstone` is of the same manifest. Otherwise the new one. */
export function restore(pod: Pod, digest: string, tombstone: Tombstone | undefined): Pod {
  if (tombstone?.digest !== digest) return pod;
  const { uid, creationTimestamp, status } = tombstone;
  return { ...pod, metadata: { ...pod.metadata, uid, creationTimestamp }, status };
}

export function keepNewest(tombstones: Ledger['tombstones']): Ledger['tombstones'] {
  return Object.fromEntries(Object.entries(tombstones).slice(-MAX_TOMBSTONES));
}

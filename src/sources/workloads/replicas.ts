// Deployments, ReplicaSets, ReplicationControllers, DaemonSets and StatefulSets.

import { listHostPorts } from '../../pod-api/pod.js';
import { STOPPED } from '../../pod-api/runner.js';
import { type Backoff, delayAfter } from '../../time/backoff.js';
import type { OwnedPod, WorkloadRecord } from './record.js';
import { isTerminating, type Round } from './round.js';
import { createReplica, createStatefulPod } from './template.js';
import type { DeclaredWorkload, Replicated, ReplicatedSpec, StatefulSet } from './workload.js';

const REPLACEMENT_BACKOFF: Backoff = { initialMs: 10_000, maxMs: 5 * 60_000 };

export function planReplicas(record: WorkloadRecord, wanted: DeclaredWorkload<Replicated>, round: Round): void {
  const { spec } = wanted.object;
  const { replicas = 1, minReadySeconds } = spec;
  const strategy = spec.strategy ?? spec.updateStrategy;
  const isHeld = spec.paused === true || strategy?.type === 'OnDelete';
  const isOld = (owned: OwnedPod): boolean => !isHeld && owned.revision !== wanted.revision;
  const isAvailable = (owned: OwnedPod): boolean => round.isAvailable(owned, minReadySeconds);
  const listLive = (): OwnedPod[] => record.pods.filter((owned) => !isTerminating(owned));
  deleteFailed(record, spec, round);

  const current = listLive()
    .filter((owned) => !isOld(owned))
    .sort((a, b) => Number(isAvailable(b)) - Number(isAvailable(a)));
  round.delete(current.splice(replicas));
  const old = listLive().filter(isOld);
  let room = replicas - current.length;

  if (strategy?.type === 'Recreate') {
    round.delete(old);
    if (record.pods.some(isOld)) room = 0;
  } else {
    const { maxSurge, maxUnavailable } = getRollingLimits(wanted.object);
    const minAvailable = Math.max(replicas - maxUnavailable, 0);
    // An old pod that is unavailable may yet recover, so it too counts towards the minimum.
    const spare = old.length + current.filter(isAvailable).length - minAvailable;
    round.delete(old.sort((a, b) => Number(isAvailable(a)) - Number(isAvailable(b))).slice(0, Math.max(spare, 0)));
    // With no surge, a pod that is stopping still holds what its successor needs.
    room = Math.min(room, replicas + maxSurge - (maxSurge === 0 ? record.pods : listLive()).length);
  }
  const released = noteReleased(record, wanted, spec.paused === true);
  for (; room > 0; room--) record.pods.push(createReplica(record, released, round.facts));
}

export function planStatefulSet(record: WorkloadRecord, wanted: DeclaredWorkload<StatefulSet>, round: Round): void {
  const { spec } = wanted.object;
  const { replicas = 1, minReadySeconds, updateStrategy } = spec;
  const first = spec.ordinals?.start ?? 0;
  const partition = updateStrategy?.rollingUpdate?.partition ?? 0;
  const released = noteReleased(record, wanted, partition > 0);
  const isOrdered = spec.podManagementPolicy !== 'Parallel';
  const isAvailable = (owned: OwnedPod): boolean => round.isAvailable(owned, minReadySeconds);
  const isSurplus = ({ index = 0 }: OwnedPod): boolean => index < first || index >= first + replicas;
  const isOld = ({ revision, index = 0 }: OwnedPod): boolean =>
    revision !== wanted.revision && updateStrategy?.type !== 'OnDelete' && index >= first + partition;
  deleteFailed(record, spec, round);

  const highestFirst = record.pods.toSorted((a, b) => (b.index ?? 0) - (a.index ?? 0));
  // Unlike in a cluster, mending a template also replaces the pod that the broken one has left unready. While a pod of
  // the new template is unready too, that may be the broken one, and it must not spread.
  const unready = highestFirst.filter((owned) => !round.isAvailable(owned));
  const stuck = unready.at(-1);
  const isUpdating = unready.some((owned) => isTerminating(owned) || owned.revision === wanted.revision);
  if (stuck && isOld(stuck) && round.getStatus(stuck) && !isUpdating) round.delete([stuck]);

  const byOrdinal = new Map(record.pods.map((owned) => [owned.index, owned]));
  for (let ordinal = first; ordinal < first + replicas; ordinal++) {
    const owned = byOrdinal.get(ordinal);
    const declared = ordinal < first + partition ? released : wanted;
    if (!owned) record.pods.push(createStatefulPod(record, declared, ordinal, round.facts));
    if (isOrdered && !(owned && isAvailable(owned))) return;
  }

  const surplus = highestFirst.filter(isSurplus);
  round.delete(isOrdered ? surplus.slice(0, 1) : surplus);
  if (record.pods.every(isAvailable)) round.delete(highestFirst.filter(isOld).slice(0, 1));
}

/** Answers the workload with the last template that was not held back by `paused` or a partition. */
function noteReleased<Type extends Replicated | StatefulSet>(
  record: WorkloadRecord,
  { object, revision }: DeclaredWorkload<Type>,
  isHeld: boolean,
): DeclaredWorkload<Type> {
  if (!record.released || (!isHeld && record.released.revision !== revision)) {
    record.released = { revision, template: object.spec.template };
  }
  const spec = { ...object.spec, template: record.released.template };
  return { object: { ...object, spec }, revision: record.released.revision };
}

/** A replica that has failed stays to be seen until its back-off is over. One that `agent stop` has stopped stays so. */
function deleteFailed(record: WorkloadRecord, { minReadySeconds }: ReplicatedSpec, round: Round): void {
  const delay = delayAfter(record.failures + 1, REPLACEMENT_BACKOFF);
  const due = record.pods.filter(
    (owned) =>
      owned.finishedAt !== undefined &&
      !isTerminating(owned) &&
      owned.pod.status?.reason !== STOPPED.reason &&
      round.hasReached(owned.finishedAt + delay),
  );
  round.delete([...due, ...record.pods.filter((owned) => round.isRestarted(owned))]);
  if (due.length > 0) record.failures += 1;
  else if (record.pods.length > 0 && record.pods.every((owned) => round.isAvailable(owned, minReadySeconds))) {
    record.failures = 0;
  }
}

function getRollingLimits({ kind, spec }: Replicated): { maxSurge: number; maxUnavailable: number } {
  const given = (spec.strategy ?? spec.updateStrategy)?.rollingUpdate;
  const [surge, unavailable] = kind === 'DaemonSet' ? [0, 1] : ['25%', '25%'];
  const scale = (amount: number | string): number =>
    typeof amount === 'number' ? amount : (Number.parseInt(amount, 10) * (spec.replicas ?? 1)) / 100;
  // Two pods cannot have one port of the machine, and there is no other machine for the second.
  const holdsPorts = spec.template.spec.hostNetwork === true || listHostPorts(spec.template).length > 0;
  const maxSurge = holdsPorts ? 0 : Math.ceil(scale(given?.maxSurge ?? surge));
  const maxUnavailable = Math.floor(scale(given?.maxUnavailable ?? unavailable));
  return { maxSurge, maxUnavailable: maxSurge === 0 ? Math.max(maxUnavailable, 1) : maxUnavailable };
}

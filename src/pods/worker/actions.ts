import type { Container } from '../../kube/types.js';
import { hostPortsOf } from '../../pod-api/pod.js';
import {
  type Hold,
  isLive,
  type PodRecord,
  type Run,
  type StopCause,
  startTask,
  type Verdict,
} from '../../pod-api/record.js';
import { requestsOf } from '../../pod-api/resources.js';
import type { RuntimeContainer, Sandbox } from '../../runtime/contract.js';
import type { Backoff } from '../../time/backoff.js';
import { earliest } from '../../time/earliest.js';
import { backoffAfter, isEnding, isInit, letsNextStart, type Member, membersOf, restarts } from './progress.js';

/** What the runtime has of one pod. */
export interface Observed {
  sandboxes: Sandbox[];
  containers: RuntimeContainer[];
}

export interface Situation {
  /** Up to date with `observed`. */
  record: PodRecord;
  observed: Observed;
  /** `unmade` until this agent has made them once; after that, when they next need attention, if ever. */
  volumes: 'unmade' | 'removed' | { dueAt?: number };
  holds: ReadonlyMap<string, Hold>;
  /** When a pod that is deleted or evicted must have stopped. */
  stopBy?: number;
  backoff: Backoff;
  now: number;
}

export type Action =
  | { do: 'admit' }
  | { do: 'fail'; verdict: Verdict }
  | { do: 'syncVolumes' }
  | { do: 'runSandbox'; attempt: number }
  | { do: 'removeSandbox'; id: string }
  /** `created` is a container that was made for this start, by a call whose answer was lost. */
  | { do: 'start'; member: Member; sandbox: Sandbox; attempt: number; streak: number; created?: RuntimeContainer }
  /** The run is recorded, and the runtime says that it has not begun. */
  | { do: 'resume'; container: Container; run: Run }
  | { do: 'postStart'; container: Container; run: Run }
  | { do: 'condemn'; container: Container; run: Run; stopFor: StopCause }
  /** Its preStop hook may run at once; its stop signal waits for `mayBeSignalled`, or for the deadline. */
  | { do: 'stop'; container: Container; run: Run; deadline: number; mayBeSignalled: boolean }
  | { do: 'discard'; container: RuntimeContainer }
  | { do: 'removeVolumes' };

export interface Plan {
  /** What should be under way now. An action that already is stays listed until it is done. */
  actions: Action[];
  /** When to plan again, if nothing happens sooner. */
  wakeAt?: number;
}

const DEFAULT_GRACE_SECONDS = 30;
/** A finished pod's status goes out first, with the processor to itself. */
const TIDYING_DELAY_MS = 100;
const COMMON_RESOURCES = new Set(['cpu', 'memory', 'ephemeral-storage']);

/** Decides what a pod needs next. It reads no clock and changes nothing. */
export function plan(situation: Situation): Plan {
  const { record } = situation;
  const members = membersOf(record);
  if (situation.stopBy !== undefined || isEnding(record, members)) return planEnding(situation, members);
  if (!record.admitted) return { actions: [{ do: 'admit' }] };

  const seconds = record.pod.spec.activeDeadlineSeconds;
  const deadline = seconds === undefined ? undefined : record.startTime + seconds * 1000;
  if (deadline !== undefined && situation.now >= deadline) {
    const message = 'Pod was active on the node longer than the specified deadline';
    return { actions: [{ do: 'fail', verdict: { reason: 'DeadlineExceeded', message } }] };
  }
  return merge(
    { actions: [], wakeAt: deadline },
    planVolumes(situation),
    planRunning(situation, members),
    planStarting(situation, members),
  );
}

/** Whether a finished pod's phase must wait for its clean-up, since the next pod may need what it holds. */
export function holdsScarceResources({ pod }: PodRecord): boolean {
  return (
    hostPortsOf(pod).length > 0 ||
    Object.keys(requestsOf(pod)).some((resource) => !COMMON_RESOURCES.has(resource)) ||
    (pod.spec.volumes ?? []).some((volume) => volume.emptyDir?.medium === 'Memory')
  );
}

export function graceMsOf({ pod }: PodRecord, seconds = pod.spec.terminationGracePeriodSeconds): number {
  return (seconds ?? DEFAULT_GRACE_SECONDS) * 1000;
}

function planVolumes({ volumes, now }: Situation): Plan {
  const dueAt = typeof volumes === 'object' ? volumes.dueAt : now;
  return dueAt !== undefined && dueAt <= now ? { actions: [{ do: 'syncVolumes' }] } : { actions: [], wakeAt: dueAt };
}

function planRunning({ record, observed, now }: Situation, members: Member[]): Plan {
  const actions = members.flatMap(({ container, role, run }): Action[] => {
    if (!isLive(run)) return [];
    const inLiveSandbox = observed.sandboxes.some(({ id, ready }) => ready && id === run.sandboxId);
    const actual = observed.containers.find(({ id }) => id === run.id);
    if (actual?.state.is === 'created')
      return [inLiveSandbox ? { do: 'resume', container, run } : { do: 'discard', container: actual }];
    if (run.stopFor)
      return [
        {
          do: 'stop',
          container,
          run,
          deadline: now + graceMsOf(record, run.stopFor.graceSeconds),
          mayBeSignalled: true,
        },
      ];

    const condemn = (cause: StopCause['cause'], message: string): Action[] => [
      { do: 'condemn', container, run, stopFor: { cause, message } },
    ];
    if (!inLiveSandbox) return condemn('sandbox', 'Pod sandbox changed, it will be killed and re-created.');
    if (role !== 'init' && run.image !== container.image)
      return condemn('spec', `Container ${container.name} definition changed, will be restarted`);
    return run.awaitsHook ? [{ do: 'postStart', container, run }] : [];
  });
  return { actions };
}

function planStarting(situation: Situation, members: Member[]): Plan {
  const { record, observed, holds, backoff, now } = situation;
  const dead = observed.sandboxes.filter(({ ready }) => !ready);
  if (dead.length > 0) {
    const isEmpty = ({ id }: Sandbox): boolean => !members.some(({ run }) => isLive(run) && run.sandboxId === id);
    return { actions: dead.filter(isEmpty).map(({ id }) => ({ do: 'removeSandbox', id })) };
  }
  if (situation.volumes === 'unmade') return { actions: [] };
  const [sandbox] = observed.sandboxes;
  if (!sandbox) {
    const attempt = new Set(members.flatMap(({ run }) => run?.sandboxId ?? [])).size;
    return { actions: members.some(({ run }) => isLive(run)) ? [] : [{ do: 'runSandbox', attempt }] };
  }

  const starts = dueMembers(record, members, sandbox).map((member) => {
    const { container, run } = member;
    const { waitMs, streak } = run?.sandboxId === sandbox.id ? backoffAfter(member, backoff) : { waitMs: 0, streak: 0 };
    const attempt = run ? run.attempt + 1 : 0;
    const created = observed.containers.find((made) => made.name === container.name && made.attempt === attempt);
    const isUsable =
      created?.state.is === 'created' && created.sandboxId === sandbox.id && created.imageName === container.image;
    const at = Math.max(
      run?.end && waitMs > 0 ? run.end.finishedAt + waitMs : 0,
      holds.get(startTask(container.name))?.retryAt ?? 0,
    );
    const action = { do: 'start', member, sandbox, attempt, streak, created: isUsable ? created : undefined } as const;
    return { action, at, isBlocked: created !== undefined && !isUsable };
  });
  // As under kubelet, containers start one by one, and a postStart hook holds back those after it.
  const isHeldByHook = members.some(({ run }) => isLive(run) && run.awaitsHook);
  const next = isHeldByHook ? undefined : starts.find(({ at, isBlocked }) => at <= now && !isBlocked);
  const isWanted = (id: string): boolean =>
    members.some(({ run }) => isLive(run) && run.id === id) || starts.some(({ action }) => action.created?.id === id);
  return merge(
    { actions: next ? [next.action] : [] },
    {
      actions: observed.containers.filter(({ id }) => !isWanted(id)).map((container) => ({ do: 'discard', container })),
    },
    ...starts.map(({ at }): Plan => ({ actions: [], wakeAt: at > now ? at : undefined })),
  );
}

/** The containers whose turn it is to run, and that do not. */
function dueMembers({ pod }: PodRecord, members: Member[], sandbox: Sandbox): Member[] {
  // Init containers prepare a sandbox, so a new one needs them again, unless nothing of this pod may run twice.
  const isStale = ({ role, run }: Member): boolean =>
    role === 'init' && run?.sandboxId !== sandbox.id && pod.spec.restartPolicy !== 'Never';
  const isInitialized = members.some(({ role, run }) => role === 'regular' && run?.sandboxId === sandbox.id);
  const turn = isInitialized
    ? -1
    : members.findIndex((member) => isInit(member) && (isStale(member) || !letsNextStart(pod, member)));
  return members.filter((member, index) => {
    if (isLive(member.run)) return false;
    if (member.role === 'ephemeral') return !member.run;
    if (member.role === 'init') return index === turn;
    return (turn < 0 || index <= turn) && (!member.run || restarts(pod, member));
  });
}

function planEnding({ record, observed, volumes, stopBy, now }: Situation, members: Member[]): Plan {
  const live = members.filter(({ run }) => isLive(run));
  if (live.length > 0) {
    const deadline = stopBy ?? now + graceMsOf(record);
    // Sidecars outlast the containers that they serve, and stop in the reverse of their order.
    const lastSidecar = live.every(({ role }) => role === 'sidecar') ? live.at(-1) : undefined;
    const actions = live.flatMap((member): Action[] => {
      const { container, role, run } = member;
      const actual = observed.containers.find(({ id }) => id === run?.id);
      if (actual?.state.is === 'created') return [{ do: 'discard', container: actual }];
      return run
        ? [{ do: 'stop', container, run, deadline, mayBeSignalled: role !== 'sidecar' || member === lastSidecar }]
        : [];
    });
    return { actions };
  }

  const tidyAt = Math.max(0, ...members.map(({ run }) => run?.end?.finishedAt ?? 0)) + TIDYING_DELAY_MS;
  const mayWait =
    stopBy === undefined && now < tidyAt && tidyAt <= now + TIDYING_DELAY_MS && !holdsScarceResources(record);
  if (mayWait) return { actions: [], wakeAt: tidyAt };
  if (observed.sandboxes.length > 0)
    return { actions: observed.sandboxes.map(({ id }) => ({ do: 'removeSandbox', id })) };
  if (observed.containers.length > 0)
    return { actions: observed.containers.map((container) => ({ do: 'discard', container })) };
  return { actions: record.admitted && volumes !== 'removed' ? [{ do: 'removeVolumes' }] : [] };
}

function merge(...plans: Plan[]): Plan {
  return {
    actions: plans.flatMap(({ actions }) => actions),
    wakeAt: earliest(plans.map(({ wakeAt }) => wakeAt)),
  };
}

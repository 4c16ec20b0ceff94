import type { Container } from '../../kube/types.js';
import { listHostPorts } from '../../pod-api/pod.js';
import {
  type BackoffEntry,
  isLive,
  type PodFailure,
  type PodRecord,
  type Run,
  type StopCause,
  startOperationKey,
} from '../../pod-api/record.js';
import { getPodRequests } from '../../pod-api/resources.js';
import type { RuntimeContainer, Sandbox } from '../../runtime/contract.js';
import type { Backoff } from '../../time/backoff.js';
import { earliest } from '../../time/timers.js';
import {
  computeRestartBackoff,
  isInit,
  isTerminating,
  letsNextStart,
  listContainers,
  type PodContainer,
  restarts,
} from './progress.js';
import { planResize } from './resize.js';

/** What the runtime has of one pod. */
export interface RuntimeState {
  sandboxes: Sandbox[];
  containers: RuntimeContainer[];
}

export interface PodState {
  /** Up to date with `observed`. */
  record: PodRecord;
  observed: RuntimeState;
  /** `unmade` until this agent has made them once; after that, when they next need attention, if ever. */
  volumes: 'unmade' | 'removed' | { dueAt?: number };
  backoffs: ReadonlyMap<string, BackoffEntry>;
  /** When a pod that is deleted or evicted must have stopped. */
  stopBy?: number;
  /** Whether the hooks that the final phase waits for have yet to succeed. */
  needsFinalizing?: boolean;
  backoff: Backoff;
  now: number;
}

export type Action =
  | { do: 'admit' }
  | { do: 'fail'; verdict: PodFailure }
  | { do: 'syncVolumes' }
  /** The two steps of an in-place resize. */
  | { do: 'allocate' }
  | { do: 'actuate'; sandboxId: string }
  | { do: 'runSandbox'; attempt: number }
  | { do: 'removeSandbox'; id: string }
  /** `created` is a container that was made for this start, by a call whose answer was lost. */
  | { do: 'start'; member: PodContainer; sandbox: Sandbox; attempt: number; streak: number; created?: RuntimeContainer }
  /** The run is recorded, and the runtime says that it has not begun. */
  | { do: 'resume'; container: Container; run: Run; sandbox: Sandbox; created: RuntimeContainer }
  | { do: 'postStart'; container: Container; run: Run }
  | { do: 'markForKill'; container: Container; run: Run; stopFor: StopCause }
  /** Its preStop hook may run at once; its stop signal waits for `mayBeSignalled`, or for the deadline. */
  | { do: 'stop'; container: Container; run: Run; deadline: number; mayBeSignalled: boolean }
  | { do: 'discard'; container: RuntimeContainer }
  | { do: 'removeVolumes' }
  /** Runs the hooks that the final phase waits for. */
  | { do: 'finalize' };

export interface PodActions {
  /** What should be under way now. An action that already is stays listed until it is done. */
  actions: Action[];
  /** When to plan again, if nothing happens sooner. */
  wakeAt?: number;
}

const DEFAULT_GRACE_SECONDS = 30;
/** Clean-up waits this long after a pod ends, so that it does not slow the pod's final status. */
const TIDYING_DELAY_MS = 100;
const COMMON_RESOURCES = new Set(['cpu', 'memory', 'ephemeral-storage']);

/** Decides what a pod needs next. It reads no clock and changes nothing. */
export function computePodActions(podState: PodState): PodActions {
  const { record } = podState;
  const members = listContainers(record);
  if (podState.stopBy !== undefined || isTerminating(record, members)) return planEnding(podState, members);
  if (!record.admitted) return { actions: [{ do: 'admit' }] };

  const seconds = record.pod.spec.activeDeadlineSeconds;
  const deadline = seconds === undefined ? undefined : record.startTime + seconds * 1000;
  if (deadline !== undefined && podState.now >= deadline) {
    const message = 'Pod was active on the node longer than the specified deadline';
    return { actions: [{ do: 'fail', verdict: { reason: 'DeadlineExceeded', message } }] };
  }
  return merge(
    { actions: [], wakeAt: deadline },
    planVolumes(podState),
    { actions: planResize(record, podState.observed.sandboxes.find(({ ready }) => ready)?.id, podState.backoffs) },
    planRunning(podState, members),
    planStarting(podState, members),
  );
}

/** Whether a finished pod's phase must wait for its clean-up, since the next pod may need what it holds. */
export function holdsScarceResources({ pod }: PodRecord): boolean {
  return (
    listHostPorts(pod).length > 0 ||
    Object.keys(getPodRequests(pod)).some((resource) => !COMMON_RESOURCES.has(resource)) ||
    (pod.spec.volumes ?? []).some((volume) => volume.emptyDir?.medium === 'Memory')
  );
}

export function getGraceMs({ pod }: PodRecord, seconds = pod.spec.terminationGracePeriodSeconds): number {
  return (seconds ?? DEFAULT_GRACE_SECONDS) * 1000;
}

function planVolumes({ volumes, now }: PodState): PodActions {
  const dueAt = typeof volumes === 'object' ? volumes.dueAt : now;
  return dueAt !== undefined && dueAt <= now ? { actions: [{ do: 'syncVolumes' }] } : { actions: [], wakeAt: dueAt };
}

function planRunning({ record, observed, now }: PodState, members: PodContainer[]): PodActions {
  const actions = members.flatMap(({ container, role, run }): Action[] => {
    if (!isLive(run)) return [];
    const sandbox = observed.sandboxes.find(({ id, ready }) => ready && id === run.sandboxId);
    const actual = observed.containers.find(({ id }) => id === run.id);
    if (actual?.state.is === 'created')
      return [
        sandbox ? { do: 'resume', container, run, sandbox, created: actual } : { do: 'discard', container: actual },
      ];
    if (run.stopFor)
      return [
        {
          do: 'stop',
          container,
          run,
          deadline: now + getGraceMs(record, run.stopFor.graceSeconds),
          mayBeSignalled: true,
        },
      ];

    const markForKill = (cause: StopCause['cause'], message: string): Action[] => [
      { do: 'markForKill', container, run, stopFor: { cause, message } },
    ];
    if (!sandbox) return markForKill('sandbox', 'Pod sandbox changed, it will be killed and re-created.');
    if (role !== 'init' && run.image !== container.image)
      return markForKill('spec', `Container ${container.name} definition changed, will be restarted`);
    return run.awaitsHook ? [{ do: 'postStart', container, run }] : [];
  });
  return { actions };
}

function planStarting(podState: PodState, members: PodContainer[]): PodActions {
  const { record, observed, backoffs, backoff, now } = podState;
  const dead = observed.sandboxes.filter(({ ready }) => !ready);
  if (dead.length > 0) {
    const isEmpty = ({ id }: Sandbox): boolean => !members.some(({ run }) => isLive(run) && run.sandboxId === id);
    return { actions: dead.filter(isEmpty).map(({ id }) => ({ do: 'removeSandbox', id })) };
  }
  if (podState.volumes === 'unmade') return { actions: [] };
  const [sandbox] = observed.sandboxes;
  if (!sandbox) {
    const attempt = new Set(members.flatMap(({ run }) => run?.sandboxId ?? [])).size;
    return { actions: members.some(({ run }) => isLive(run)) ? [] : [{ do: 'runSandbox', attempt }] };
  }

  const starts = listDueContainers(record, members, sandbox).map((member) => {
    const { container, run } = member;
    const { waitMs, streak } =
      run?.sandboxId === sandbox.id ? computeRestartBackoff(member, backoff) : { waitMs: 0, streak: 0 };
    const attempt = run ? run.attempt + 1 : 0;
    const created = observed.containers.find((made) => made.name === container.name && made.attempt === attempt);
    const isUsable =
      created?.state.is === 'created' && created.sandboxId === sandbox.id && created.imageName === container.image;
    const at = Math.max(
      run?.end && waitMs > 0 ? run.end.finishedAt + waitMs : 0,
      backoffs.get(startOperationKey(container.name))?.retryAt ?? 0,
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
    ...starts.map(({ at }): PodActions => ({ actions: [], wakeAt: at > now ? at : undefined })),
  );
}

/** The containers whose turn it is to run, and that do not. */
function listDueContainers({ pod }: PodRecord, members: PodContainer[], sandbox: Sandbox): PodContainer[] {
  // Init containers prepare a sandbox, so a new one needs them again, unless nothing of this pod may run twice.
  const isStale = ({ role, run }: PodContainer): boolean =>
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

function planEnding(podState: PodState, members: PodContainer[]): PodActions {
  const { record, observed, stopBy, now } = podState;
  const live = members.filter(({ run }) => isLive(run));
  if (live.length > 0) {
    const deadline = stopBy ?? now + getGraceMs(record);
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

  // Clean-up does not wait for it: on a full disk, clean-up is what makes room.
  return merge({ actions: podState.needsFinalizing ? [{ do: 'finalize' }] : [] }, planCleanUp(podState, members));
}

function planCleanUp({ record, observed, volumes, stopBy, now }: PodState, members: PodContainer[]): PodActions {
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

function merge(...plans: PodActions[]): PodActions {
  return {
    actions: plans.flatMap(({ actions }) => actions),
    wakeAt: earliest(plans.map(({ wakeAt }) => wakeAt)),
  };
}

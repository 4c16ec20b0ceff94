// `agent play -d` and `agent play --down`.

import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { WAITING_FOR_ROOM } from '../../admission/fit.js';
import { UserError } from '../../errors/errors.js';
import { createLayout } from '../../host/layout.js';
import { waitForLock } from '../../host/locks.js';
import { isReady } from '../../kube/conditions.js';
import { allStatuses, hasFinished } from '../../pod-api/pod.js';
import type { PodView } from '../../pod-api/runner.js';
import { ControlClient } from '../../server/control/client.js';
import { type Declared, getManifestKey, isWorkload } from '../../sources/manifests/declared.js';
import {
  getDetachedFolder,
  type Outcome,
  PLAY_ID,
  type PlayEvent,
  type PlayRequest,
} from '../../sources/manifests/play-protocol.js';
import { countPods } from '../../sources/workloads/workload.js';
import { sleep, untilAborted } from '../../time/timers.js';
import { startBackgroundNode } from './background.js';
import { type PlayContext, sendPlayRequest, tryConnect } from './connection.js';
import { makesPods } from './inputs.js';
import { PATIENCE_MS, PERMANENT_FAILURE } from './pod-reporter.js';

const POLL_MS = 100;
/** Without `--timeout`, pods that are still not ready after this long are left to get there by themselves. */
const READY_WAIT_MS = 30_000;
const NODE_END_MS = 5000;

/** Resolves with the exit code, once the pods are ready or one is seen to fail. They go on in either case. */
export async function playDetached(
  context: PlayContext,
  objects: Declared[],
  { replaces, timeout }: { replaces: boolean; timeout?: number },
): Promise<number> {
  const { config, screen, cancelled } = context;
  const id = randomUUID();
  await ask(context, { action: 'detach', objects, id, replaces });

  const agent = new ControlClient(config.rootDir);
  const startedAt = performance.now();
  // A CronJob has no pod until its time comes.
  const pending = new Set(objects.filter((it) => makesPods(it) && it.kind !== 'CronJob'));
  while (pending.size > 0) {
    const waited = performance.now() - startedAt;
    const views = (await agent.json<PodView[]>('/pods')).filter(
      ({ pod }) => pod.metadata.annotations?.[PLAY_ID] === id,
    );
    for (const declared of pending) {
      const own = views.filter(({ pod }) => getManifestKey(pod) === declared.key);
      const failure = own.map((view) => findFailure(view, waited)).find(Boolean);
      if (failure) {
        screen.say('failure', failure);
        throw new UserError('the play is left as it is; "agent why POD" says more, and "agent play --down" removes it');
      }
      if (!isUp(declared, own)) continue;
      const state = describeUp(declared, own);
      screen.say(state === 'Failed' ? 'warning' : 'success', `${declared.key}: ${state}`);
      pending.delete(declared);
    }
    if (pending.size === 0 || (!timeout && waited > READY_WAIT_MS)) break;
    await sleep(POLL_MS, cancelled);
    cancelled.throwIfAborted();
  }
  for (const { key } of pending) screen.say('warning', `${key} is not ready yet; "agent pods" shows how it goes on`);
  return 0;
}

/** Resolves once the pods are gone. Without `keys`, it removes every detached play. */
export async function takeDown(context: PlayContext, keys: string[] | undefined, isExpected: boolean): Promise<void> {
  const layout = createLayout(context.config.rootDir);
  const hasAny = existsSync(getDetachedFolder(layout));
  const outcome = hasAny ? await ask(context, { action: 'down', keys }) : undefined;
  for (const key of outcome?.keys ?? []) context.screen.say('success', `${key}: removed`);
  if (isExpected && !outcome?.keys.length)
    context.screen.say('warning', 'no detached play has left anything to remove');
  if (!outcome?.isEnding) return;
  // The next command must find the root folder free.
  const lock = waitForLock(join(layout.state, 'lock'), { signal: AbortSignal.timeout(NODE_END_MS) });
  await lock.then(
    (held) => held.release(),
    () => {},
  );
}

async function ask({ config, cancelled }: PlayContext, request: PlayRequest): Promise<Outcome> {
  const socket = (await tryConnect(config)) ?? (await startBackgroundNode(config));
  const answers: PlayEvent[] = [];
  await Promise.race([sendPlayRequest(socket, request, (news) => answers.push(news)), untilAborted(cancelled)]);
  cancelled.throwIfAborted();
  const [answer] = answers;
  if (answer && 'keys' in answer) return answer;
  throw new UserError(answer && 'error' in answer ? answer.error : 'the agent stopped before it had answered');
}

function isUp(declared: Declared, views: PodView[]): boolean {
  const up = views.filter(({ status }) => hasFinished(status) || isReady(status));
  return up.length >= (isWorkload(declared) && declared.kind !== 'Job' ? countPods(declared.object) : 1);
}

function describeUp({ kind }: Declared, [first]: PodView[]): string | undefined {
  if (kind === 'Job') return 'started';
  return kind === 'Pod' && hasFinished(first?.status) ? first?.status.phase : 'ready';
}

/** What keeps a pod from starting, unless it may yet pass. A Job's pod may wait for room for as long as it takes. */
function findFailure(view: PodView, waitedMs: number): string | undefined {
  const { pod, status, history } = view;
  const statuses = allStatuses(status);
  const mayWait = waitedMs < PATIENCE_MS || pod.metadata.ownerReferences?.[0]?.kind === 'Job';
  const obstacles = [
    status.phase === 'Failed' && !statuses.some(({ containerID }) => containerID) ? status : undefined,
    status.phase === 'Pending' ? history.findLast(({ reason }) => reason === 'FailedMount') : undefined,
    ...statuses.map(({ state, lastState }) => {
      const end = state?.terminated ?? lastState?.terminated;
      const { reason = '', message } = state?.waiting ?? {};
      if (end?.reason === 'StartError') return end;
      return PERMANENT_FAILURE.test(reason) || (message && !mayWait && !message.startsWith(WAITING_FOR_ROOM))
        ? state?.waiting
        : undefined;
    }),
  ];
  const found = obstacles.find(Boolean);
  return found && `${pod.metadata.name}: ${found.reason}: ${found.message}`;
}

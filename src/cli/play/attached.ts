// A play that the command stays with: it prints the pods' output, and removes them at its end.
import type { Socket } from 'node:net';
import { UserError } from '../../errors/errors.js';
import type { Pod } from '../../kube/types.js';
import { type Declared, getManifestKey, isWorkload } from '../../sources/manifests/declared.js';
import type { PlayEvent } from '../../sources/manifests/play-protocol.js';
import type { JobResult } from '../../sources/workloads/record.js';
import { untilAborted } from '../../time/timers.js';
import { withLocalNode } from '../local-node.js';
import { connect, type PlayContext, sendPlayRequest, tryConnect } from './connection.js';
import { makesPods } from './inputs.js';
import { type Outcome, PodReporter } from './pod-reporter.js';

/** A pod that waits for room tries again this soon after another has made some. */
const ROOM_RETRY_MS = 60_000;

/** Resolves with the exit code. If no agent runs on the root folder, a node runs in this process meanwhile. */
export async function playAttached(context: PlayContext, objects: Declared[]): Promise<number> {
  const { config, screen } = context;
  if (!objects.some(makesPods))
    throw new UserError('there is no Pod to run in these manifests, and no workload that makes one');
  const play = (socket: Socket): Promise<number> => new AttachedPlay(socket, objects, context).run();
  const running = await tryConnect(config);
  if (!running) return withLocalNode(config, context, async () => play(await connect(config)));
  screen.say('progress', `using the agent that runs on ${config.rootDir}, with its settings`);
  return play(running);
}

class AttachedPlay {
  readonly #socket: Socket;
  readonly #objects: Declared[];
  readonly #context: PlayContext;
  /** By UID, until the pod has gone. */
  readonly #reporters = new Map<string, PodReporter>();
  /** The keys of the Pods and Jobs whose ends the play waits for. Undefined if it lasts until it is stopped. */
  readonly #awaited: Set<string> | undefined;
  /** Those that decide the exit code. A reporter's may still change, if its log turns out to be unreadable. */
  readonly #outcomes: { outcome?: Outcome }[] = [];
  #printed = Promise.resolve();
  #lastJobPodEndedAt = Number.NEGATIVE_INFINITY;
  #error: string | undefined;
  #isOver = false;

  constructor(socket: Socket, objects: Declared[], context: PlayContext) {
    this.#socket = socket;
    this.#objects = objects;
    this.#context = context;
    const active = objects.filter(makesPods);
    const ending = active.filter(
      (it) => it.kind === 'Job' || (it.kind === 'Pod' && it.object.spec.restartPolicy !== 'Always'),
    );
    const hasJobs = active.some(({ kind }) => kind === 'Job');
    if (hasJobs || !active.some(isWorkload)) this.#awaited = new Set((hasJobs ? ending : active).map(({ key }) => key));
  }

  /** Resolves with the exit code, once the pods are gone and all their output is printed. */
  async run(): Promise<number> {
    const { cancelled, screen } = this.#context;
    if (!this.#awaited) screen.say('progress', 'playing until Ctrl-C, since there is no Job to wait for');
    let wasCancelled = false;
    void untilAborted(cancelled).then(() => {
      wasCancelled = !this.#isOver || cancelled.reason !== 'timeout';
      const hint = cancelled.reason === 'timeout' ? '' : '; press Ctrl-C again to leave at once';
      if (wasCancelled) screen.say('progress', `stopping the pods${hint}`);
      this.#end();
    });
    await sendPlayRequest(this.#socket, { action: 'run', objects: this.#objects }, (news) => this.#onEvent(news));
    await Promise.all([this.#printed, ...[...this.#reporters.values()].map((reporter) => reporter.finish())]);

    if (wasCancelled) cancelled.throwIfAborted();
    if (this.#error || !this.#isOver)
      throw new UserError(this.#error ?? 'the agent stopped before the pods had finished');
    const failures = this.#outcomes.flatMap(({ outcome }) => (outcome?.exitCode ? [outcome] : []));
    return failures.sort((a, b) => a.at - b.at)[0]?.exitCode ?? 0;
  }

  #onEvent(news: PlayEvent): void {
    if ('pod' in news) this.#addPod(news.pod, news.logFolder);
    else if ('job' in news) this.#endJob(news.job, news.result);
    else if ('error' in news) {
      this.#error ??= news.error;
      this.#end();
    } else if ('uid' in news) {
      const reporter = this.#reporters.get(news.uid);
      if (!('stage' in news)) reporter?.report(news);
      else if (reporter) this.#onDeletion(news.uid, reporter, news.stage);
    }
  }

  #addPod(pod: Pod, logFolder: string): void {
    const { screen, config } = this.#context;
    const reporter: PodReporter = new PodReporter(pod, {
      screen,
      logFolder,
      maxLogFiles: config.pods.logs.maxFiles,
      endsWithJobs: this.#objects.some(({ kind }) => kind === 'Job'),
      mayGetRoom: () => isOfJob(pod) && this.#areJobsAdvancing(),
      onOutcome: () => this.#endPod(reporter),
    });
    reporter.isStopping = this.#isOver;
    this.#reporters.set(pod.metadata.uid, reporter);
  }

  /** A workload's pod affects the exit code only if it can never start. Its workload handles any other end. */
  #endPod(reporter: PodReporter): void {
    const { pod, outcome } = reporter;
    if (isOfJob(pod)) this.#lastJobPodEndedAt = performance.now();
    const key = getManifestKey(pod);
    const isAwaited = !pod.metadata.ownerReferences && this.#awaited?.delete(key);
    const isFatal = !isAwaited && outcome?.isPermanent;
    if (isAwaited || isFatal) this.#outcomes.push(reporter);
    if (isFatal || this.#awaited?.size === 0) this.#end();
  }

  #endJob(key: string, { type, reason, message, exitCode = 1 }: JobResult): void {
    const isSuccess = type === 'Complete';
    const sentence = isSuccess ? `${key}: Complete` : `${key}: Failed: ${reason}: ${message}`;
    const output = [...this.#reporters.values()].map((reporter) => reporter.printed);
    this.#printed = Promise.all([this.#printed, ...output]).then(() =>
      this.#context.screen.say(isSuccess ? 'success' : 'failure', sentence),
    );
    this.#outcomes.push({ outcome: { exitCode: isSuccess ? 0 : exitCode, at: performance.now(), isPermanent: false } });
    if (this.#awaited?.delete(key) && this.#awaited.size === 0) this.#end();
  }

  #onDeletion(uid: string, reporter: PodReporter, stage: 'stopping' | 'gone'): void {
    reporter.isStopping = true;
    if (stage !== 'gone') return;
    this.#reporters.delete(uid);
    this.#printed = Promise.all([this.#printed, reporter.finish()]).then(() => {});
  }

  #areJobsAdvancing(): boolean {
    if (performance.now() - this.#lastJobPodEndedAt < ROOM_RETRY_MS) return true;
    return [...this.#reporters.values()].some(({ pod, isRunning }) => isRunning && isOfJob(pod));
  }

  #end(): void {
    this.#isOver = true;
    for (const reporter of this.#reporters.values()) reporter.isStopping = true;
    this.#socket.end();
  }
}

function isOfJob({ metadata }: Pod): boolean {
  return metadata.ownerReferences?.[0]?.kind === 'Job';
}

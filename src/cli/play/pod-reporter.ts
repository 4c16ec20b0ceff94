import { join } from 'node:path';
import { WAITING_FOR_ROOM } from '../../admission/fit.js';
import { errorMessage } from '../../errors/errors.js';
import type { ContainerStatus, Pod, PodStatus } from '../../kube/types.js';
import { allContainers, allStatuses, isSidecar } from '../../pod-api/pod.js';
import type { PodEvent } from '../../pod-api/source.js';
import { readOutput } from '../../pods/logs/read.js';
import { untilAborted } from '../../time/timers.js';
import type { Screen, Tone } from './screen.js';

/** A node waits for someone to fix these. Nobody can edit the manifests of a play, so the play fails at once. */
export const PERMANENT_FAILURE =
  /^(?:ErrImage\w+|ImagePullBackOff|InvalidImageName|CreateContainer(?:Config)?Error|FailedMount)$/;
/** Any other obstacle to a start may pass, so the node gets this long to try again. */
export const PATIENCE_MS = 10_000;
const NO_ROOM = /^(?:OutOf.+|NodePorts)$/;
/** These events only repeat what the pod's status says. */
const REDUNDANT_EVENTS = ['Failed', 'BackOff', 'InspectFailed', 'ErrImageNeverPull'];

export interface Outcome {
  exitCode: number;
  /** When it was first seen, to tell which failure came first. */
  at: number;
  /** Whether another pod of the same manifest would fail in the same way. */
  isPermanent: boolean;
}

export interface PodReporterOptions {
  logFolder: string;
  /** How many files of a container's log stay once they are printed. */
  maxLogFiles: number;
  screen: Screen;
  /** Whether the play has Jobs, with which it ends. */
  endsWithJobs: boolean;
  /** Whether room that the pod lacks may yet be freed. */
  mayGetRoom(): boolean;
  onOutcome(): void;
}

/** Prints one pod's progress in order: a container's output comes before its exit. */
export class PodReporter {
  /** Set once nothing more is to be expected of the pod. */
  outcome: Outcome | undefined;
  /** Once it is being deleted, its containers' exits are not reported. */
  isStopping = false;
  isRunning = false;
  readonly pod: Pod;
  readonly #screen: Screen;
  readonly #options: PodReporterOptions;
  readonly #startedAt = performance.now();
  /** By the path of its log, a function that prints the rest of a run that has ended. */
  readonly #runs = new Map<string, () => Promise<void>>();
  readonly #said = new Set<string>();
  readonly #failedRuns = new Set<string>();
  /** By container: gives the pod up, unless what holds that container back passes first. */
  readonly #deadlines = new Map<string, NodeJS.Timeout>();
  #firstFailure: Omit<Outcome, 'isPermanent'> | undefined;
  #printed = Promise.resolve();

  constructor(pod: Pod, options: PodReporterOptions) {
    this.pod = pod;
    this.#screen = options.screen;
    this.#options = options;
  }

  /** Resolves once everything received so far is printed. */
  get printed(): Promise<void> {
    return this.#printed;
  }

  report(news: { status: PodStatus } | { event: PodEvent }): void {
    if ('event' in news) this.#onEvent(news.event);
    else this.#onStatus(news.status);
  }

  async finish(): Promise<void> {
    for (const timer of this.#deadlines.values()) clearTimeout(timer);
    if (this.isStopping && !this.outcome) this.#say('progress', 'stopped');
    await this.#printed;
    for (const endRun of this.#runs.values()) await endRun();
    await this.#printed;
  }

  #onEvent({ type, reason, message, container }: PodEvent): void {
    if (this.outcome || this.isStopping || REDUNDANT_EVENTS.includes(reason)) return;
    if (PERMANENT_FAILURE.test(reason)) this.#conclude(1, `cannot start: ${message}`, container);
    else if (type === 'Warning') this.#say('warning', `${reason}: ${message}`, container);
    else if (reason === 'Pulling') this.#say('progress', message, container);
  }

  #onStatus(status: PodStatus): void {
    const isNews = !this.outcome && !this.isStopping;
    this.isRunning = allStatuses(status).some(({ state }) => state?.running);
    for (const container of allStatuses(status)) {
      const { name, state, restartCount } = container;
      const isInit = status.initContainerStatuses?.includes(container);
      if (isNews && !isInit && status.phase === 'Running') this.#sayRunning();
      // Statuses are merged, so one may tell of several runs. While a container waits for anything but the end of its
      // back-off, the count may already be that of the next run.
      const isOver = state?.terminated !== undefined || state?.waiting?.reason === 'CrashLoopBackOff';
      for (let run = 0; run < restartCount + Number(isOver); run++) this.#enqueue(() => this.#followRun(name, run)());
      if (isNews) this.#onContainerStatus(container);
      if (state?.running) this.#enqueue(() => void this.#followRun(name, restartCount));
    }
    if (!isNews || this.outcome) return;
    const took = `${((performance.now() - this.#startedAt) / 1000).toFixed(2)} s`;
    const exitCode = this.#firstFailure?.exitCode ?? 1;
    const why = status.reason ? `${status.reason}: ${status.message ?? ''}` : `exit code ${exitCode}`;
    const wasExplained = this.#said.has(this.#formatLine(why));
    const failure = `Failed after ${took}${wasExplained ? '' : `: ${why}`}`;
    if (status.phase === 'Succeeded') this.#conclude(0, `Succeeded in ${took}`, undefined, false);
    if (status.phase === 'Failed')
      this.#conclude(exitCode, failure, undefined, !allStatuses(status).some((it) => it.containerID));
  }

  #onContainerStatus({ name, state, lastState }: ContainerStatus): void {
    const isHelper = this.pod.spec.initContainers?.some((each) => each.name === name && isSidecar(each));
    // The node itself ends a sidecar, once the others are done.
    const end = (isHelper ? undefined : state?.terminated) ?? lastState?.terminated;
    if (end?.exitCode && !this.#failedRuns.has(end.containerID ?? name)) {
      this.#failedRuns.add(end.containerID ?? name);
      if (!isHelper) this.#firstFailure ??= { exitCode: end.exitCode, at: performance.now() };
      const cause = [end.reason !== 'Error' && end.reason, end.message?.trim()].filter(Boolean).join(': ');
      const line = this.#formatLine(`exited with code ${end.exitCode}${cause && `: ${cause}`}`, name);
      const endsThePod = this.pod.spec.restartPolicy === 'Never' && allContainers(this.pod.spec).length === 1;
      if (cause || !endsThePod) this.#enqueue(() => this.#screen.say('warning', line));
    }
    const { reason = '', message } = state?.waiting ?? {};
    if (PERMANENT_FAILURE.test(reason)) this.#conclude(1, `cannot start: ${reason}: ${message}`, name);
    else if (message && !this.#deadlines.has(name)) this.#say('warning', `${reason}: ${message}`, name);
    // Such a pod would be restarted for ever, and fail in the same way.
    const isRestarted = isHelper || this.pod.spec.restartPolicy !== 'Never' || this.pod.metadata.ownerReferences;
    if (end?.reason === 'StartError' && isRestarted) this.#conclude(end.exitCode, 'cannot start', name);
    this.#limitWait(name, reason, reason === 'CrashLoopBackOff' ? undefined : message);
  }

  /** Only a container that something holds back waits with a message. */
  #limitWait(container: string, reason: string, obstacle: string | undefined): void {
    if (obstacle === undefined || obstacle.startsWith(WAITING_FOR_ROOM)) {
      clearTimeout(this.#deadlines.get(container));
      this.#deadlines.delete(container);
    } else if (!this.#deadlines.has(container)) {
      const giveUp = (): void => {
        if (NO_ROOM.test(reason) && this.#options.mayGetRoom()) this.#deadlines.get(container)?.refresh();
        else if (!this.isStopping) this.#conclude(1, `cannot start: ${obstacle}`, container);
      };
      this.#deadlines.set(container, setTimeout(giveUp, PATIENCE_MS));
    }
  }

  #sayRunning(): void {
    const { metadata, spec } = this.pod;
    const isEndless = spec.restartPolicy === 'Always' && !metadata.ownerReferences && !this.#options.endsWithJobs;
    this.#say('progress', isEndless ? 'Running until Ctrl-C, since its restartPolicy is Always' : 'Running');
  }

  /** Prints a run's output from now on, if it does not yet. The function returned says that the run is over. */
  #followRun(container: string, run: number): () => Promise<void> {
    const path = join(this.#options.logFolder, container, `${run}.log`);
    const endRun = this.#runs.get(path) ?? this.#follow(path, container);
    this.#runs.set(path, endRun);
    return endRun;
  }

  #follow(path: string, container: string): () => Promise<void> {
    const ending = new AbortController();
    const printed = this.#print(path, container, untilAborted(ending.signal)).catch((error: unknown) => {
      // Output that is incomplete must not pass for a success.
      if (this.outcome?.exitCode === 0) this.outcome = undefined;
      this.#conclude(1, `cannot read its log: ${errorMessage(error)}`, container);
    });
    return () => {
      ending.abort();
      return printed;
    };
  }

  async #print(path: string, container: string, ended: Promise<void>): Promise<void> {
    const label = this.#screen.formatPrefix(this.pod, container);
    const printers = {
      stdout: this.#screen.openPrinter(label, 'stdout'),
      stderr: this.#screen.openPrinter(label, 'stderr'),
    };
    const following = { ended, maxFiles: this.#options.maxLogFiles, signal: new AbortController().signal };
    for await (const outputs of readOutput(path, {}, following))
      for (const { stream, bytes } of outputs) await printers[stream].write(bytes);
    await printers.stdout.end();
    await printers.stderr.end();
  }

  #conclude(exitCode: number, sentence: string, container?: string, isPermanent = true): void {
    if (this.outcome) return;
    this.outcome = { exitCode, isPermanent, at: this.#firstFailure?.at ?? performance.now() };
    this.#say(exitCode === 0 ? 'success' : 'failure', sentence, container);
    this.#options.onOutcome();
  }

  /** Says nothing twice. */
  #say(tone: Tone, sentence: string, container?: string): void {
    const line = this.#formatLine(sentence, container);
    if (!this.#said.has(line)) this.#enqueue(() => this.#screen.say(tone, line));
    this.#said.add(line);
  }

  #formatLine(sentence: string, container?: string): string {
    return `${this.#screen.formatPrefix(this.pod, container)}: ${sentence}`;
  }

  #enqueue(step: () => Promise<void> | void): void {
    this.#printed = this.#printed.then(step);
  }
}

import { basename, join } from 'node:path';
import { listIfPresent } from '../../host/files.js';
import type { Layout } from '../../host/layout.js';
import type { PodHandle, PodOutcome } from '../../pod-api/hooks.js';
import type { Run } from '../../pod-api/record.js';
import { getLogDirectory } from '../../pods/logs/folders.js';
import { UNKNOWN_OUTCOME } from '../../runtime/contract.js';
import type { PendingRun, ReceiptQueue } from './queue.js';
import type { RunFacts } from './statement.js';

/** What the seal knows of a run, beyond what the pod's record says. */
export type SealFacts = Pick<PendingRun, 'inputs' | 'unpublished'> &
  Pick<
    RunFacts,
    'task' | 'fingerprint' | 'approval' | 'outputs' | 'peers' | 'refused' | 'refusedOmitted' | 'isolation'
  >;

/** By container, the ID of its last run that has a receipt of its own. */
type Recorded = Record<string, string>;

const STATE_KEY = 'receipts';

/** Gives each run of one pod its one receipt: when it is about to be restarted, or else when the pod ends. */
export class RunRecorder {
  readonly #pod: PodHandle;
  readonly #queue: ReceiptQueue;
  readonly #layout: Layout;

  constructor(pod: PodHandle, queue: ReceiptQueue, layout: Layout) {
    this.#pod = pod;
    this.#queue = queue;
    this.#layout = layout;
  }

  async recordRestart(container: string, run: Run, gatherFacts: () => Promise<SealFacts>): Promise<void> {
    if (this.#recorded[container] === run.id) return;
    const key = `${this.#pod.getPod().metadata.uid}/${container}/${run.attempt}`;
    await this.#add(key, 'Restarted', [[container, run]], await gatherFacts());
    this.#pod.saveState(STATE_KEY, { ...this.#recorded, [container]: run.id });
  }

  /** A pod in which nothing ran gets none. */
  async recordEnd({ phase, runs }: PodOutcome, facts: SealFacts): Promise<void> {
    const { uid, deletionTimestamp } = this.#pod.getPod().metadata;
    const unrecorded = Object.entries(runs).filter(([container, { id }]) => this.#recorded[container] !== id);
    if (unrecorded.length === 0 && facts.outputs.length === 0) return;
    let outcome: RunFacts['outcome'] = phase;
    if (phase === 'Failed' && deletionTimestamp) outcome = 'Deleted';
    else if (unrecorded.some(([, { end }]) => end?.reason === UNKNOWN_OUTCOME.reason)) outcome = 'Unknown';
    await this.#add(uid, outcome, unrecorded, facts);
  }

  get #recorded(): Recorded {
    return (this.#pod.loadState(STATE_KEY) as Recorded | undefined) ?? {};
  }

  #add(key: string, outcome: RunFacts['outcome'], runs: [string, Run][], known: SealFacts): Promise<void> {
    const pod = this.#pod.getPod();
    const { namespace, name, uid } = pod.metadata;
    const { inputs, unpublished, ...sealFacts } = known;
    const containers = runs.map(([container, run]) => describeRun(container, run));
    const listTimes = (field: 'startedAt' | 'finishedAt'): string[] =>
      containers.flatMap((each) => each[field] ?? []).sort();
    const times = { startedAt: listTimes('startedAt').at(0), finishedAt: listTimes('finishedAt').at(-1) };
    const logFolder = getLogDirectory(this.#layout, pod);
    const logs = runs.flatMap(([container, { attempt }]) =>
      listIfPresent(join(logFolder, container))
        .filter((file) => file.startsWith(`${attempt}.log`))
        .map((file) => join(container, file)),
    );
    return this.#queue.add({
      run: key,
      facts: { pod: { namespace, name, uid }, outcome, ...times, containers, ...sealFacts },
      inputs,
      unpublished,
      logs: { root: logFolder, paths: logs, prefix: basename(logFolder) },
    });
  }
}

function describeRun(name: string, { image, imageRef, attempt, startedAt, end }: Run): RunFacts['containers'][number] {
  const formatTime = (time: number | undefined): string | undefined =>
    time ? new Date(time).toISOString() : undefined;
  // The exit code of a run that nobody saw end is a convention, and no fact.
  const seen = end?.reason === UNKNOWN_OUTCOME.reason ? undefined : end;
  return {
    name,
    image,
    imageDigest: /sha256:[0-9a-f]{64}$/.exec(imageRef)?.[0],
    restartCount: attempt,
    startedAt: formatTime(startedAt),
    finishedAt: formatTime(seen?.finishedAt),
    exitCode: seen?.exitCode,
    reason: end?.reason,
    cpuSeconds: seen?.cpuSeconds,
    peakMemoryBytes: seen?.peakMemoryBytes,
  };
}

import { basename, join } from 'node:path';
import { listIfPresent } from '../../host/files.js';
import type { Layout } from '../../host/layout.js';
import type { PodHandle, PodOutcome } from '../../pod-api/hooks.js';
import type { Run } from '../../pod-api/record.js';
import { getLogDirectory } from '../../pods/logs/folders.js';
import { UNKNOWN_OUTCOME } from '../../runtime/contract.js';
import type { Inputs } from '../data/inputs.js';
import type { FileSet } from './file-sets.js';
import type { PendingRun, ReceiptQueue } from './queue.js';
import type { RunFacts } from './statement.js';

/** What the seal knows of a run, beyond what the pod's record says. Traffic is counted from the pod's start. */
export type SealFacts = { inputs?: Inputs & { root: string } } & Pick<PendingRun, 'unpublished'> &
  Pick<
    RunFacts,
    'task' | 'fingerprint' | 'approval' | 'outputs' | 'peers' | 'refused' | 'refusedOmitted' | 'isolation'
  >;

/** Saved before the receipt is asked for, so that no crash can get a run or a byte into two receipts. */
interface Restarts {
  /** By container, its last run that has or is due a receipt of its own, and that receipt's traffic. */
  runs: Record<string, { id: string; traffic: Traffic }>;
  /** The traffic in all such receipts. */
  counted?: Traffic;
}

const STATE_KEY = 'receipts';

/** Gives each run of one pod its one receipt: when it is about to be restarted, or else when the pod ends. */
export class RunRecorder {
  readonly #pod: PodHandle;
  readonly #queue: ReceiptQueue;
  readonly #layout: Layout;
  /** By container, the ID of its last run that this agent has queued. */
  readonly #queued = new Map<string, string>();

  constructor(pod: PodHandle, queue: ReceiptQueue, layout: Layout) {
    this.#pod = pod;
    this.#queue = queue;
    this.#layout = layout;
  }

  async recordRestart(container: string, run: Run, gatherFacts: () => Promise<SealFacts>): Promise<void> {
    if (this.#queued.get(container) === run.id) return;
    const facts = await gatherFacts();
    const { runs, counted } = this.#restarts;
    const earlier = runs[container]?.id === run.id ? runs[container].traffic : undefined;
    const traffic = earlier ?? subtractTraffic(facts, counted);
    if (!earlier) {
      const restarts: Restarts = {
        runs: { ...runs, [container]: { id: run.id, traffic } },
        counted: subtractTraffic(facts),
      };
      this.#pod.saveState(STATE_KEY, restarts);
    }
    const key = `${this.#pod.getPod().metadata.uid}/${container}/${run.attempt}`;
    await this.#add(key, 'Restarted', [[container, run]], { ...facts, ...traffic });
    this.#queued.set(container, run.id);
  }

  /** A pod in which nothing ran gets none. */
  async recordEnd({ phase, runs }: PodOutcome, facts: SealFacts): Promise<void> {
    const { uid } = this.#pod.getPod().metadata;
    const unrecorded: [string, Run][] = [];
    for (const [container, run] of Object.entries(runs)) {
      if (this.#restarts.runs[container]?.id !== run.id) unrecorded.push([container, run]);
      else await this.recordRestart(container, run, () => Promise.resolve({ ...facts, outputs: [] }));
    }
    if (unrecorded.length === 0 && facts.outputs.length === 0) return;
    let outcome: RunFacts['outcome'] = phase;
    if (phase === 'Failed' && this.#pod.isDeleted()) outcome = 'Deleted';
    else if (unrecorded.some(([, { end }]) => end?.reason === UNKNOWN_OUTCOME.reason)) outcome = 'Unknown';
    await this.#add(uid, outcome, unrecorded, { ...facts, ...subtractTraffic(facts, this.#restarts.counted) });
  }

  get #restarts(): Restarts {
    return (this.#pod.loadState(STATE_KEY) as Restarts | undefined) ?? { runs: {} };
  }

  #add(key: string, outcome: RunFacts['outcome'], runs: [string, Run][], known: SealFacts): Promise<void> {
    const pod = this.#pod.getPod();
    const { namespace, name, uid } = pod.metadata;
    const { inputs, unpublished, ...sealFacts } = known;
    const containers = runs.map(([container, run]) => describeRun(container, run));
    const listTimes = (field: 'startedAt' | 'finishedAt'): string[] =>
      containers.flatMap((each) => each[field] ?? []).sort();
    const times = { startedAt: listTimes('startedAt').at(0), finishedAt: listTimes('finishedAt').at(-1) };
    const sinceMs = Math.min(Date.now(), ...runs.map(([, run]) => run.createdAt ?? run.startedAt ?? 0));
    const logFolder = getLogDirectory(this.#layout, pod);
    const logs = runs.flatMap(([container, { attempt }]) =>
      listIfPresent(join(logFolder, container))
        .filter((file) => file.startsWith(`${attempt}.log`))
        .map((file) => join(container, file)),
    );
    return this.#queue.add({
      run: key,
      facts: { pod: { namespace, name, uid }, outcome, ...times, containers, ...sealFacts },
      inputs: inputs && { ...excludeOutputs(inputs, known.outputs), sinceMs },
      unpublished,
      logs: { root: logFolder, paths: logs, prefix: basename(logFolder) },
    });
  }
}

/** The task's own outputs are among the data by now. */
function excludeOutputs(
  inputs: NonNullable<SealFacts['inputs']>,
  outputs: RunFacts['outputs'],
): { opened: string[]; granted: FileSet } {
  const made = new Set(outputs.map(({ name }) => name));
  return {
    opened: inputs.opened.filter((name) => !made.has(name)),
    granted: { root: inputs.root, paths: inputs.granted, except: [...made, ...inputs.opened] },
  };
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

export type Traffic = Pick<RunFacts, 'peers' | 'refused' | 'refusedOmitted'>;

/** What was counted after `earlier`. No figure is below zero, though a relay that was killed may have lost counts. */
function subtractTraffic(now: Traffic, earlier: Traffic = { peers: [], refused: [] }): Traffic {
  const minus = (total = 0, before = 0): number => Math.max(0, total - before);
  const peers = now.peers.flatMap((peer) => {
    const before = earlier.peers.find(({ destination }) => destination === peer.destination);
    const added = {
      connections: minus(peer.connections, before?.connections),
      bytesSent: minus(peer.bytesSent, before?.bytesSent),
      bytesReceived: minus(peer.bytesReceived, before?.bytesReceived),
    };
    return before && Object.values(added).every((amount) => amount === 0) ? [] : { ...peer, ...added };
  });
  const before = sumRefusals(earlier);
  const refused = [...sumRefusals(now)]
    .map(([key, refusal]) => ({ ...refusal, count: minus(refusal.count, before.get(key)?.count) }))
    .filter(({ count }) => count > 0);
  return { peers, refused, refusedOmitted: minus(now.refusedOmitted, earlier.refusedOmitted) };
}

/** The relay lists a target once for each cause, which a receipt does not give. */
function sumRefusals({ refused }: Traffic): Map<string, Traffic['refused'][number]> {
  const sums = new Map<string, Traffic['refused'][number]>();
  for (const { kind, target, count } of refused) {
    const key = `${kind} ${target}`;
    sums.set(key, { kind, target, count: count + (sums.get(key)?.count ?? 0) });
  }
  return sums;
}

import { basename } from 'node:path';
import { errorMessage } from '../../src/errors/errors.js';
import { createLayout } from '../../src/host/layout.js';
import { locateReceipts } from '../../src/seal/receipts/layout.js';
import { listPendingRuns } from '../../src/seal/receipts/queue.js';
import { sleep } from '../../src/time/timers.js';
import { waitForValue } from '../support/wait.js';
import { type Fault, faultsOf } from './faults.js';
import { footprintOf, leaksOf, rest } from './footprint.js';
import { type Episode, planSoak, type Strike, type Task } from './plan.js';
import { type Rig, startRig } from './rig.js';
import { createLedger, runTask } from './tasks.js';
import { FINDINGS, growthBetween, isSound, judgeReceipts, judgeTask, type Result } from './verdict.js';

export interface SoakOptions {
  seed: number;
  pods: number;
  /** Memory is measured once no event has arrived for this long, so that those still to be sent are not taken for growth. */
  restMs?: number;
  progress?: (line: string) => void;
}

export type Report = Awaited<ReturnType<typeof soak>>;

const IN_FLIGHT = 64;
/** What a fault broke may only show this much later. */
const AFTERMATH_MS = 1000;

/** Churns pods through faults. The soak has passed if the report has no `problems`. */
export async function soak({ seed, pods, restMs = 12_000, progress = () => {} }: SoakOptions) {
  const rig = await startRig(pods, progress);
  try {
    const faults = faultsOf(rig);
    const all = Object.keys(faults);
    const plan = planSoak(seed, pods, { all, gentle: all.filter((name) => !faults[name].endsAgents) });
    const ledger = createLedger();
    const churn = new Churn(rig, faults, ledger.folder, progress);
    const footprints = () => rest(rig, restMs).then(() => Promise.all(rig.agents.map(footprintOf)));

    await churn.play(plan.storm);
    await churn.play(plan.warmUp);
    const before = await footprints();
    await churn.play(plan.measured);
    progress('waiting for what the pods left to go');
    const leaks = await leaksOf(rig);
    const { receipts, chainProblems } = await readReceipts(rig);
    const after = await footprints();

    const truthOf = ledger.read();
    const judged = churn.results.map((result) => {
      const truth = truthOf(result.name);
      return { finding: judgeTask(result, truth), truth, ...result };
    });
    const memory = rig.agents.map(({ root }, at) => ({ agent: basename(root), before: before[at], after: after[at] }));
    return {
      injected: churn.injected,
      receiptCount: receipts.length,
      findings: Object.fromEntries(FINDINGS.map((kind) => [kind, judged.filter((it) => it.finding === kind).length])),
      leaks,
      memory,
      problems: [
        ...rig.supervisor.crashes,
        ...judged.filter(({ finding }) => !isSound(finding)).map((task) => JSON.stringify(task)),
        ...chainProblems,
        ...judged.flatMap((task) => {
          const own = receipts.filter(({ predicate }) => predicate.pod.name === task.name);
          const fault = task.isSealed && judgeReceipts(task, task.truth, own);
          return fault ? `${fault}: ${JSON.stringify({ ...task, receipts: own })}` : [];
        }),
        ...leaks.map((leak) => `left among the ${leak}`),
        ...memory.flatMap((it) => growthBetween(it.before, it.after).map((what) => `${it.agent} agent: ${what} grew`)),
      ],
      logs: Object.fromEntries(rig.agents.map((agent) => [basename(agent.root), agent.output()])),
    };
  } catch (cause) {
    const logs = rig.agents.map((agent) => `${agent.root}:\n${agent.output().slice(-3000)}`);
    throw new Error([errorMessage(cause), ...rig.supervisor.crashes, ...logs].join('\n\n'), { cause });
  } finally {
    await rig.close();
  }
}

/** The sealed node's, once none is pending, and what is wrong with their chain. */
async function readReceipts({ sealed }: Rig) {
  const paths = locateReceipts(createLayout(sealed.root).state);
  await waitForValue(() => listPendingRuns(paths), [], { seconds: 90, everyMs: 500 });
  const [listed, verified] = await Promise.all([sealed.cli('receipts', '--json'), sealed.cli('receipts', 'verify')]);
  const chainProblems = [listed, verified].flatMap(({ failed, stderr }) => (failed ? String(stderr) : []));
  return { receipts: JSON.parse(String(listed.stdout)), chainProblems };
}

/** Plays episodes, and keeps what became of each task. */
class Churn {
  readonly results: Result[] = [];
  /** How often each fault found something to strike. */
  readonly injected: Record<string, number>;
  readonly #inFlight = new Set<Promise<void>>();
  #destructiveUntil = 0;
  #agentsEndedAt = 0;

  constructor(
    private readonly rig: Rig,
    private readonly faults: Record<string, Fault>,
    private readonly ledgerFolder: string,
    private readonly progress: (line: string) => void,
  ) {
    this.injected = Object.fromEntries(Object.keys(faults).map((name) => [name, 0]));
  }

  /** An episode's tasks run on into the next. Resolves when the last of them is gone. */
  async play(episodes: Episode[]): Promise<void> {
    for (const { tasks, strikes } of episodes) {
      this.progress(
        `${this.results.length} pods done; next: ${strikes.map(({ fault }) => fault).join(', ') || 'calm'}`,
      );
      const turns = new Map<string, Promise<void>>();
      for (const strike of strikes) {
        const { target } = this.faults[strike.fault];
        turns.set(target, this.#strike(strike, turns.get(target)));
      }
      await Promise.all([this.#submit(tasks), ...turns.values()]);
    }
    await Promise.all(this.#inFlight);
  }

  async #submit(tasks: Task[]): Promise<void> {
    for (const task of tasks) {
      while (this.#inFlight.size >= IN_FLIGHT) await Promise.race(this.#inFlight);
      const flight = this.#follow(task).finally(() => this.#inFlight.delete(flight));
      this.#inFlight.add(flight);
    }
  }

  async #follow(task: Task): Promise<void> {
    const createdAt = performance.now();
    const ending = await runTask(this.rig, this.ledgerFolder, task).catch((error) => ({ stuck: errorMessage(error) }));
    if ('stuck' in ending) this.progress(ending.stuck);
    // containerd kills a container whose start loses its caller, and cannot say whether the command ran.
    const excusedUntil = Math.max(this.#destructiveUntil, task.node === 'containerd' ? this.#agentsEndedAt : 0);
    this.results.push({
      name: task.name,
      isSealed: task.node === 'sealed',
      metDestructiveFault: createdAt < excusedUntil,
      ...ending,
    });
  }

  async #strike({ fault: name, afterMs, lastsMs }: Strike, turn?: Promise<void>): Promise<void> {
    const fault = this.faults[name];
    await turn;
    await sleep(afterMs);
    const heal = await fault.inject();
    if (!heal) return;
    this.injected[name]++;
    if (fault.endsAgents) this.#agentsEndedAt = performance.now();
    const excuse = (ms: number) => {
      if (fault.isDestructive) this.#destructiveUntil = Math.max(this.#destructiveUntil, performance.now() + ms);
    };
    excuse(lastsMs + AFTERMATH_MS);
    await sleep(lastsMs);
    await heal();
    excuse(AFTERMATH_MS);
  }
}

import type { Logger } from 'pino';
import { errorMessage } from '../errors/errors.js';
import { delayAfter } from '../time/backoff.js';
import type { Module, ModuleName } from './module.js';
import { Fatal, findOutcome, Terminate, Uninstall } from './outcomes.js';
import { buildModuleReport, type ModuleReport, type Slot } from './report.js';
import { type AnyModule, Run } from './run.js';

/** After the engine itself has stopped a module, because one of its inputs changed. */
const RESTART_DELAY_MS = 10;
const BACKOFF = { initialMs: 3000, factor: 1.2, maxMs: 120_000, jitter: 0.1 };
/** A module that ran this long has its earlier failures forgiven. */
const STABLE_MS = 60_000;

/** Starts modules as their inputs appear, restarts each alone when it fails, and reports on all of them. */
export class Engine<Outputs> {
  /** Settles when every module has ended, after `stop` or a fatal error. Rejects with the first fatal error. */
  readonly done: Promise<void>;
  readonly #slots = new Map<string, Slot>();
  readonly #log: Logger;
  readonly #onChange: () => void;
  #stopping = false;
  #worst?: Fatal | Terminate;
  #finish = (): void => {};

  /** `onChange` is called whenever a module has started or ended. */
  constructor(log: Logger, onChange: () => void = () => {}) {
    this.#log = log;
    this.#onChange = onChange;
    this.done = new Promise((resolve, reject) => {
      this.#finish = () => (this.#worst instanceof Fatal ? reject(this.#worst.cause) : resolve());
    });
  }

  get stopping(): boolean {
    return this.#stopping;
  }

  /** Adds a module, and starts it at once if its inputs run. */
  install(typed: Module<Outputs>): void {
    const module = typed as AnyModule;
    const refusal = this.#findInstallObstacle(module);
    if (refusal) throw new Error(`cannot install module ${module.name}: ${refusal}`);
    const slot: Slot = { module, failures: 0, startCount: 0 };
    this.#slots.set(module.name, slot);
    this.#start(slot);
  }

  /** Asks every module to stop. */
  stop(): void {
    this.#stopping = true;
    const slots = [...this.#slots.values()];
    for (const slot of slots) {
      cancelRestart(slot);
      slot.run?.stop();
    }
    if (slots.every((slot) => !slot.run)) this.#finish();
  }

  /** What a running module offers, for a caller that must not be restarted with it. Do not keep the answer. */
  output<Name extends ModuleName<Outputs>>(name: Name): Outputs[Name] | undefined {
    return this.#slots.get(name)?.run?.worker?.output as Outputs[Name] | undefined;
  }

  report(): ModuleReport[] {
    return [...this.#slots.values()].map(buildModuleReport);
  }

  #findInstallObstacle(module: AnyModule): string | undefined {
    if (this.#stopping) return 'the engine is stopping';
    if (this.#slots.has(module.name)) return 'the name is taken';
    const upstream = new Set(module.inputs);
    for (const input of upstream) {
      for (const next of this.#slots.get(input)?.module.inputs ?? []) upstream.add(next);
    }
    return upstream.has(module.name) ? 'its inputs would form a cycle' : undefined;
  }

  #start(slot: Slot): void {
    cancelRestart(slot);
    const { name, inputs } = slot.module;
    const outputs = new Map<string, unknown>();
    for (const input of inputs) {
      const run = this.#slots.get(input)?.run;
      if (run?.worker && !run.stopping) outputs.set(input, run.worker.output);
    }
    const missing = inputs.filter((input) => !outputs.has(input));
    if (missing.length > 0) {
      slot.error = `waiting for ${missing.join(', ')}`;
      slot.failures = 0;
      return;
    }
    if (slot.failures === 0) slot.error = undefined;
    const run = new Run(slot.module, outputs, {
      started: () => {
        slot.startCount += 1;
        slot.error = undefined;
        this.#log.debug(`${name} started`);
        void this.#restartDependents(name);
        this.#onChange();
      },
      withdrawn: () => this.#restartDependents(name),
    });
    slot.run = run;
    void run.ended.then((error) => {
      slot.run = undefined;
      this.#handleEnd(slot, run, error);
      if (this.#stopping) this.stop();
      this.#onChange();
    });
  }

  /** Resolves when the runs that it interrupted have ended. */
  #restartDependents(name: string): Promise<unknown> {
    const interrupted: Promise<unknown>[] = [];
    for (const slot of this.#slots.values()) {
      if (!slot.module.inputs.includes(name)) continue;
      if (slot.run) {
        slot.run.stop();
        interrupted.push(slot.run.ended);
      } else if (!this.#stopping) this.#start(slot);
    }
    return Promise.all(interrupted);
  }

  #handleEnd(slot: Slot, run: Run, error: unknown): void {
    const { name } = slot.module;
    const outcome = findOutcome(error);
    const stable = run.startedAt !== undefined && Date.now() - run.startedAt >= STABLE_MS;
    slot.error = error === undefined ? undefined : errorMessage(error);

    if (outcome instanceof Fatal || outcome instanceof Terminate) {
      if (!this.#worst || (outcome instanceof Terminate && this.#worst instanceof Fatal)) this.#worst = outcome;
      this.#stopping = true;
    } else if (run.askedToStop) {
      slot.error = undefined;
      slot.failures = 0;
      this.#restartLater(slot, RESTART_DELAY_MS);
    } else if (outcome instanceof Uninstall) {
      this.#slots.delete(name);
    } else if (error === undefined) {
      slot.failures = 0;
    } else {
      slot.failures = stable ? 1 : slot.failures + 1;
      const delayMs = delayAfter(slot.failures, BACKOFF);
      this.#log.error({ retryInMs: delayMs }, `${name} stopped: ${slot.error}`);
      this.#log.debug({ err: error }, `the error that stopped ${name}`);
      this.#restartLater(slot, delayMs);
    }
  }

  #restartLater(slot: Slot, delayMs: number): void {
    if (!this.#stopping) slot.restart = setTimeout(() => this.#start(slot), delayMs);
  }
}

function cancelRestart(slot: Slot): void {
  clearTimeout(slot.restart);
  slot.restart = undefined;
}

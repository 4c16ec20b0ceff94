import type { Config } from '../config/config.js';
import { refuseKusciaContainerd } from '../config/kuscia/containerd.js';
import { Engine } from '../engine/engine.js';
import type { ModuleName } from '../engine/module.js';
import { Fatal, findOutcome } from '../engine/outcomes.js';
import type { ModuleReport } from '../engine/report.js';
import { UserError } from '../errors/errors.js';
import { arrangeAsKubelet, createLayout, type Layout } from '../host/layout.js';
import { MachineLock } from '../host/machine-lock.js';
import { consoleSink } from '../log/console.js';
import { logToFile } from '../log/file.js';
import { type LogSink, Logs } from '../log/logs.js';
import type { Plugin } from '../pod-api/plugin.js';
import type { AgentModule, Context, Outputs } from './context.js';
import { selectModules } from './modules.js';
import { Readiness, type WaitOptions } from './readiness.js';
import { claimRoot } from './root.js';

export interface AgentParts {
  plugins?: readonly Plugin[];
  /** In place of standard error. */
  logSink?: LogSink;
  /** In place of the modules that the configuration calls for. */
  modules?: (context: Context) => AgentModule[];
}

/** One node: its modules under an engine, on a root folder that it has to itself. It runs once. */
export class Agent implements Context {
  readonly config: Config;
  readonly layout: Layout;
  readonly logs: Logs;
  readonly machineLock: MachineLock;
  readonly plugins: readonly Plugin[];
  readonly readiness: Readiness;
  stopsPods = false;
  readonly #engine: Engine<Outputs>;
  readonly #modules: AgentModule[];
  #installed = false;
  #running?: Promise<void>;

  constructor(config: Config, { plugins = [], logSink, modules = selectModules }: AgentParts = {}) {
    refuseKusciaContainerd(config);
    this.config = config;
    const layout = createLayout(config.rootDir, config.pods.logs.folder, config.node.kubeletDir);
    this.layout = config.kubelet ? arrangeAsKubelet(layout) : layout;
    this.machineLock = new MachineLock(this.layout);
    this.plugins = plugins;
    this.logs = new Logs(config.log.level);
    this.logs.addSink(logSink ?? consoleSink(config.log.format));
    this.readiness = new Readiness(() => this.#reportEssentials());
    this.#engine = new Engine(this.logs.for('engine'), () => this.readiness.update());
    this.#modules = modules(this);
  }

  get name(): string {
    return this.config.node.name;
  }

  get ready(): Promise<void> {
    return this.readiness.ready;
  }

  waitReady(options?: WaitOptions): Promise<void> {
    return this.readiness.wait(options);
  }

  /** Runs until `signal` aborts, and leaves the pods running. Rejects with a fault that no retry can mend. */
  run(signal: AbortSignal): Promise<void> {
    if (this.#running) return Promise.reject(new Error('an agent runs only once; create another'));
    this.#running = this.#run(signal);
    void this.#running.then(
      () => this.readiness.end(),
      (error: unknown) => this.readiness.end(error),
    );
    return this.#running;
  }

  /** Ends the run, but first stops every pod within its grace period. Resolves when the run has ended. */
  async stopPods(): Promise<void> {
    this.stopsPods = true;
    this.#engine.stop();
    await this.#running?.catch(() => {});
  }

  use<Name extends ModuleName<Outputs>>(name: Name): Outputs[Name] {
    const output = this.peek(name);
    if (output !== undefined) return output;
    const module = this.report().find((each) => each.name === name);
    if (!module) throw new UserError(`this agent runs without the module ${name}`);
    throw new UserError(`the agent's module ${name} is not up: ${module.error ?? module.state}`);
  }

  peek<Name extends ModuleName<Outputs>>(name: Name): Outputs[Name] | undefined {
    return this.#engine.output(name);
  }

  report(): ModuleReport[] {
    return this.#engine.report();
  }

  async #run(signal: AbortSignal): Promise<void> {
    const { log, featureFlags } = this.config;
    const lock = await claimRoot(this.layout);
    const stop = (): void => this.#engine.stop();
    let closeLogFile: (() => void) | undefined;
    try {
      if (signal.aborted || this.stopsPods) return;
      signal.addEventListener('abort', stop);
      if (log.file) closeLogFile = logToFile(this.logs, log.file, { maxBytes: log.maxSize, maxFiles: log.maxFiles });
      const strict = featureFlags.includes('strict-modules');
      for (const module of this.#modules) this.#engine.install(strict ? makeErrorsFatal(module) : module);
      this.#installed = true;
      if (featureFlags.length > 0) this.logs.for('agent').warn(`feature flags are set: ${featureFlags.join(', ')}`);
      await this.#engine.done;
    } finally {
      signal.removeEventListener('abort', stop);
      closeLogFile?.();
      lock.release();
    }
  }

  #reportEssentials(): ModuleReport[] | undefined {
    if (!this.#installed || this.#engine.stopping) return undefined;
    return this.report().filter(({ name }) => this.#modules.some((module) => module.essential && module.name === name));
  }
}

function makeErrorsFatal(module: AgentModule): AgentModule {
  const filter = (error: unknown): unknown => {
    const filtered = module.filter ? module.filter(error) : error;
    return findOutcome(filtered) ?? new Fatal(filtered);
  };
  return { ...module, filter };
}

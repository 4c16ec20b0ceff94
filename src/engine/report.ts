import { timestamp } from '../time/timestamp.js';
import type { AnyModule, Run } from './run.js';

/** What the engine knows of one installed module. */
export interface Slot {
  readonly module: AnyModule;
  run?: Run;
  /** Set while it waits out a delay. */
  restart?: NodeJS.Timeout;
  /** In a row. */
  failures: number;
  startCount: number;
  error?: string;
}

export interface ModuleReport {
  name: string;
  /** A module that waits out a delay is `starting`. */
  state: 'starting' | 'started' | 'stopping' | 'stopped';
  inputs: readonly string[];
  startCount: number;
  /** While it runs. */
  startedAt?: string;
  /** Why it last ended, until it has started again; or, while it runs, why it cannot do its job. */
  error?: string;
  /** The module's own facts. */
  report?: Record<string, unknown>;
}

export function buildModuleReport(slot: Slot): ModuleReport {
  const { module, run, startCount } = slot;
  return {
    name: module.name,
    state: getModuleState(slot),
    inputs: module.inputs,
    startCount,
    startedAt: run?.worker && timestamp(run.startedAt),
    error: run?.worker?.problem?.() ?? slot.error,
    report: run?.worker?.report?.(),
  };
}

function getModuleState({ run, restart }: Slot): ModuleReport['state'] {
  if (!run) return restart ? 'starting' : 'stopped';
  if (run.stopping) return 'stopping';
  return run.worker ? 'started' : 'starting';
}

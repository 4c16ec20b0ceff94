import type { Logger } from 'pino';
import type { AdmissionPolicy } from '../../admission/policy.js';
import type { Pod } from '../../kube/types.js';
import type { PodEventRecorder } from '../../pod-api/event-recorder.js';
import type { CombinedHooks, NodeHooks } from '../../pod-api/hooks.js';
import type { ImagePolicy, Plugin } from '../../pod-api/plugin.js';
import { getRun, type Run } from '../../pod-api/record.js';
import type { NodeFacts, PodView } from '../../pod-api/runner.js';
import type { Runtime } from '../../runtime/contract.js';
import type { Backoff } from '../../time/backoff.js';
import type { PodSetup } from '../config/contract.js';
import type { PodSetups } from '../config/setups.js';
import type { NodePorts } from '../probes/node-ports.js';
import type { Checkpoint } from './checkpoint.js';

/** What all of a node's workers share. */
export interface WorkerDeps {
  runtime: Runtime;
  nodePorts: NodePorts;
  setups: PodSetups;
  node(): NodeFacts;
  imagePolicy?: ImagePolicy;
  backoff: Backoff;
  log: Logger;
  policy: AdmissionPolicy;
  plugins: readonly Plugin[];
  hooks: readonly NodeHooks[];
  /** Throws a `PodRefusal` for a pod that does not fit on the node, and another error for one that soon will. */
  checkFit(pod: Pod): void;
  /** How many pods have had no status reported yet. */
  unreportedPods(): number;
  changed(view: PodView): void;
}

/** What the parts of one pod's worker share. */
export interface PodContext {
  readonly deps: WorkerDeps;
  readonly checkpoint: Checkpoint;
  readonly events: PodEventRecorder;
  readonly setup: PodSetup;
  readonly hooks: CombinedHooks;
  /** Has the worker look at the runtime and plan again. */
  wake(): void;
  /** Says that a reading of the runtime which is under way is already out of date. */
  invalidateRuntimeState(): void;
  /** Has a sandbox treated as dead, so that its containers are stopped and it is replaced. */
  retireSandbox: (id: string) => void;
}

/** Changes a container's run, unless a newer run has taken its place. */
export function updateRun({ checkpoint }: PodContext, container: string, id: string, change: Partial<Run>): void {
  const run = getRun(checkpoint.record, container);
  if (run?.id === id) checkpoint.update({ runs: { [container]: { ...run, ...change } } });
}

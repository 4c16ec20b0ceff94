import type { Logger } from 'pino';
import type { Pod } from '../../kube/types.js';
import type { PodEventRecorder } from '../../pod-api/event-recorder.js';
import type { ImagePolicy } from '../../pod-api/plugin.js';
import { getRun, type Run } from '../../pod-api/record.js';
import type { NodeFacts, PodView } from '../../pod-api/runner.js';
import type { PodObjects } from '../../pod-api/source.js';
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
  /** Throws a `PodRefusal` for a pod that may not run here, and another error for one that must wait. */
  admit(pod: Pod): void;
  /** The part of admission that holds for containers that are added later. */
  checkPolicy(pod: Pod): void;
  /** The plugins' say in admission. */
  consultPlugins(pod: Pod, objects: PodObjects, events: PodEventRecorder): Promise<void>;
  /** How many pods have had no status reported yet. */
  unreportedPods(): number;
  changed(view: PodView): void;
}

/** What the steps of one pod's life work with. */
export interface PodContext {
  readonly deps: WorkerDeps;
  readonly checkpoint: Checkpoint;
  readonly events: PodEventRecorder;
  readonly setup: PodSetup;
  /** Has the worker look at the runtime and plan again. */
  wake(): void;
  /** Says that a reading of the runtime which is under way is already out of date. */
  invalidateRuntimeState(): void;
}

/** Changes a container's run, unless a newer run has taken its place. */
export function updateRun({ checkpoint }: PodContext, container: string, id: string, change: Partial<Run>): void {
  const run = getRun(checkpoint.record, container);
  if (run?.id === id) checkpoint.update({ runs: { [container]: { ...run, ...change } } });
}

/** A failure with the words in which a pod's status and events are to show it. */
export class WaitingError extends Error {
  override readonly name = 'Setback';
  /** The containers' waiting reason. */
  readonly reason: string;
  /** The reason of the warning event. */
  readonly event: string;

  constructor(reason: string, event: string, message: string) {
    super(message);
    this.reason = reason;
    this.event = event;
  }
}

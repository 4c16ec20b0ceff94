import type { Container, ContainerStatus } from '../kube/types.js';
import type { Run } from '../pod-api/record.js';
import type { PodView } from '../pod-api/runner.js';
import type { PodEvent } from '../pod-api/source.js';

/** One thing that holds a pod up, or that it died of. */
export interface Finding {
  /** A stable name for the kind of cause, such as `registry-login`. */
  cause: string;
  container?: string;
  /** The cause, as a sentence. */
  summary: string;
  /** What the registry, the kernel, a probe or the node said. */
  evidence: string[];
  advice?: string;
  /** The restart count of the run whose output bears on it. */
  run?: number;
  /** The last lines of that run's output. */
  output?: string[];
}

/** One container of the pod that is asked about. */
export interface Subject {
  view: PodView;
  container: Container;
  status: ContainerStatus;
  run: Run | undefined;
}

export type Diagnosis = Pick<Finding, 'cause' | 'summary' | 'advice'>;

/** Drops the lines that are empty or repeated. */
export function listEvidence(...lines: (string | false | undefined)[]): string[] {
  return [...new Set(lines.flatMap((line) => (line && line.trim()) || []))];
}

/** The newest event that passes `test`, of those about this container or the whole pod. */
export function findLastEvent({ view, container }: Subject, test: (event: PodEvent) => boolean): PodEvent | undefined {
  return view.history.findLast((event) => (event.container ?? container.name) === container.name && test(event));
}

/** `kind` is `Liveness`, `Readiness` or `Startup`. */
export function findProbeFailure(subject: Subject, kind: string): PodEvent | undefined {
  return findLastEvent(subject, ({ reason, message }) => reason === 'Unhealthy' && message.startsWith(kind));
}

/** Whether the event tells of a container that is stopped with its pod, and not for a fault of its own. */
export function isOrderlyStop({ reason, message }: PodEvent): boolean {
  return reason === 'Killing' && message.startsWith('Stopping container');
}

import { isReady } from '../kube/conditions.js';
import { allContainers, allStatuses, hasFinished, isSidecar } from '../pod-api/pod.js';
import { getRun } from '../pod-api/record.js';
import type { PodView } from '../pod-api/runner.js';
import { diagnoseContainer } from './container.js';
import { type Finding, isOrderlyStop, listEvidence } from './finding.js';
import { diagnosePodFailure } from './pod-failure.js';
import { diagnoseResources } from './spec.js';
import { buildTimeline, type TimelineEntry } from './timeline.js';

export interface Explanation {
  namespace: string;
  name: string;
  uid: string;
  phase: string;
  ready: boolean;
  deleted: boolean;
  /** Where the pod stands, as a sentence. */
  summary: string;
  /** The most pressing first; none if nothing is or was wrong. */
  findings: Finding[];
  /** What else the reader should know, such as a limit that is not enforced. */
  notes: string[];
  timeline: TimelineEntry[];
  events: { type: string; reason: string; message: string; container?: string; at: string }[];
}

/** What a pod waits for or died of. It reads nothing but `view`, so the findings lack their `output`. */
export function explain(view: PodView): Explanation {
  const { pod, status, history } = view;
  const { namespace, name, uid, deletionTimestamp } = pod.metadata;
  const ready = isReady(status);
  const deleted = view.dropped || deletionTimestamp !== undefined;
  const findings = diagnosePod(view);
  return {
    namespace,
    name,
    uid,
    phase: status.phase ?? 'Pending',
    ready,
    deleted,
    summary: `Pod ${namespace}/${name} ${describeState(view, { ready, deleted, findings })}.`,
    findings,
    notes: listEvidence(...history.map(({ reason, message }) => reason === 'NotEnforced' && message)),
    timeline: buildTimeline(view),
    events: history.map(({ type, reason, message, container, at }) => ({
      type,
      reason,
      message,
      container,
      at: new Date(at).toISOString(),
    })),
  };
}

function diagnosePod(view: PodView): Finding[] {
  const statuses = allStatuses(view.status);
  const ofContainers = allContainers(view.pod.spec).flatMap((container) => {
    const status = statuses.find(({ name }) => name === container.name);
    return status
      ? diagnoseContainer({ view, container, status, run: getRun({ runs: view.runs ?? {} }, container.name) })
      : [];
  });
  const ofSpec = allContainers(view.pod.spec).flatMap(diagnoseResources);
  return [
    ofSpec,
    diagnosePodFailure(view.status) ?? [],
    mergeDuplicates(ofContainers),
    diagnoseReadinessGate(view) ?? [],
  ].flat();
}

/** What holds up the whole pod shows in each container's status, and is told once. */
function mergeDuplicates(findings: Finding[]): Finding[] {
  const byWords = new Map<string, Finding>();
  for (const finding of findings) {
    const { summary, evidence, run, container } = finding;
    const words = JSON.stringify([summary, evidence, run === undefined || container]);
    byWords.set(words, byWords.has(words) ? { ...finding, container: undefined } : finding);
  }
  return [...byWords.values()];
}

function diagnoseReadinessGate({ status }: PodView): Finding | undefined {
  const gate = status.conditions?.find(({ reason }) => reason === 'ReadinessGatesNotReady');
  return (
    gate && {
      cause: 'readiness-gate',
      summary: 'The containers are ready, but a readiness gate is not open.',
      evidence: listEvidence(gate.message),
      advice: 'Check the controller that is to set that condition.',
    }
  );
}

function describeState(
  view: PodView,
  { ready, deleted, findings }: Pick<Explanation, 'ready' | 'deleted' | 'findings'>,
): string {
  const { status } = view;
  const statuses = allStatuses(status);
  if (deleted) {
    if (statuses.some(({ state }) => state?.running)) return 'is being deleted';
    if (!status.reason && !statuses.some(({ containerID }) => containerID)) return 'was deleted before it started';
    if (!hasFinished(status) || wasCutShort(view)) return 'was deleted while it ran';
    return `${status.phase === 'Succeeded' ? 'succeeded' : 'failed'}, and was deleted`;
  }
  if (hasFinished(status)) return status.phase === 'Succeeded' ? 'has succeeded' : 'has failed';
  if (statuses.some(({ state }) => state?.waiting?.reason === 'CrashLoopBackOff')) return 'keeps restarting';
  if (status.phase === 'Running') return ready ? 'is running and ready' : 'is running, but is not ready';
  return findings.length > 0 ? 'is waiting to start' : 'is starting, with nothing in its way';
}

/** Whether the deletion stopped it. Sidecars are also stopped when their pod's work is done. */
function wasCutShort({ pod, status, history }: PodView): boolean {
  const sidecars = pod.spec.initContainers?.filter(isSidecar).map(({ name }) => name) ?? [];
  return !status.reason && history.some((event) => isOrderlyStop(event) && !sidecars.includes(event.container ?? ''));
}

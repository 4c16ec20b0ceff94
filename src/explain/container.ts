import type { Probe } from '../kube/types.js';
import { hasFinished, isSidecar } from '../pod-api/pod.js';
import { describeCause } from './causes.js';
import { type Finding, findLastEvent, findProbeFailure, isOrderlyStop, listEvidence, type Subject } from './finding.js';
import { recognizeCause } from './foreign.js';
import { diagnoseTermination, findEnd, withProbeCause } from './termination.js';
import { diagnoseStartFailure, diagnoseWaiting } from './waiting.js';

/** What is or was wrong with one container, the most pressing first. */
export function diagnoseContainer(subject: Subject): Finding[] {
  return [diagnoseCurrentState(subject), diagnoseLastTermination(subject), diagnoseOomKilledProcess(subject)].filter(
    (each) => each !== undefined,
  );
}

function diagnoseCurrentState(subject: Subject): Finding | undefined {
  const { view, status } = subject;
  const { waiting, running, terminated } = status.state ?? {};
  if (running) return isEnding(subject) ? diagnoseSlowStop(subject) : diagnoseNotReady(subject);
  if (!status.containerID && (isEnding(subject) || hasFinished(view.status))) return diagnoseStartFailure(subject);
  if (!terminated) return waiting?.reason === 'CrashLoopBackOff' ? undefined : diagnoseWaiting(subject);

  const isExplained = findEnd(subject, status.restartCount)?.cause !== undefined;
  if (!isExplained && (terminated.exitCode === 0 || wasToldToStop(subject))) return undefined;
  return diagnoseTermination(subject, terminated, status.restartCount);
}

/** The termination that caused a crash loop or a restart. */
function diagnoseLastTermination(subject: Subject): Finding | undefined {
  const { state, lastState, containerID, restartCount } = subject.status;
  const last = lastState?.terminated;
  if (!last || (state?.terminated && !wasToldToStop(subject))) return undefined;
  const isLooping = state?.waiting?.reason === 'CrashLoopBackOff';
  const attempt = last.containerID === containerID ? restartCount : restartCount - 1;
  if (last.exitCode === 0 && !isLooping && !findEnd(subject, attempt)?.cause) return undefined;

  const finding = diagnoseTermination(subject, last, attempt);
  const restarted = `It has been restarted ${restartCount === 1 ? 'once' : `${restartCount} times`}`;
  const wait = /^back-off (\S+)/.exec(state?.waiting?.message ?? '')?.[1];
  const since = wait
    ? `${restarted}, and now waits ${wait} before the next try.`
    : `${restarted}; that run ended at ${last.finishedAt}.`;
  const summary = isLooping ? finding.summary : `Before its last restart: ${finding.summary}`;
  return { ...finding, summary, evidence: [...finding.evidence, since] };
}

function diagnoseNotReady(subject: Subject): Finding | undefined {
  const { view, container, status, run } = subject;
  const about = { container: container.name, run: status.restartCount };
  if (view.pod.spec.initContainers?.includes(container) && !isSidecar(container)) {
    const advice = 'The other containers start once it has succeeded. Its output may say what it waits for.';
    return { ...about, cause: 'init-running', summary: 'This init container has not finished.', evidence: [], advice };
  }
  const { code, evidence: failure } = run?.stopFor ?? {};
  const stoppedFor = failure && (code ?? recognizeCause('end', failure));
  if (stoppedFor)
    return withProbeCause(subject, { ...about, ...describeCause({ code: stoppedFor }), evidence: [failure] });
  const kind = status.started === false ? 'Startup' : 'Readiness';
  const probe = kind === 'Startup' ? container.startupProbe : container.readinessProbe;
  if (status.ready || !probe) return undefined;
  const name = kind.toLowerCase();
  const event = findProbeFailure(subject, kind);
  const said = event?.message ?? run?.probeFailure;
  if (!said) {
    const delay = probe.initialDelaySeconds && `It begins ${probe.initialDelaySeconds}s after the start.`;
    const evidence = listEvidence(describeProbe(probe), delay || undefined);
    return { ...about, cause: 'probe-pending', summary: `The ${name} probe has not passed yet.`, evidence };
  }
  if (event?.cause) {
    const cause = event.cause.code === 'port-taken' ? event.cause.code : `${name}-probe`;
    return { ...about, ...describeCause(event.cause), cause, evidence: listEvidence(said, describeProbe(probe)) };
  }
  return {
    ...about,
    cause: `${name}-probe`,
    summary: `The ${name} probe fails.`,
    evidence: listEvidence(said, describeProbe(probe)),
    advice: 'Check that the program serves what the probe asks for; "agent exec" lets you try it from inside.',
  };
}

function describeProbe({ exec, httpGet, tcpSocket, grpc }: Probe): string {
  if (exec) return `The probe runs: ${exec.command?.join(' ')}`;
  if (httpGet) return `The probe gets ${httpGet.path ?? '/'} from port ${httpGet.port}.`;
  return `The probe connects to port ${(tcpSocket ?? grpc)?.port}.`;
}

function diagnoseSlowStop(subject: Subject): Finding {
  const { pod } = subject.view;
  const { container } = subject;
  const seconds = pod.metadata.deletionGracePeriodSeconds ?? pod.spec.terminationGracePeriodSeconds;
  const fault = findLastEvent(subject, ({ reason }) => reason === 'FailedKillPod' || reason === 'FailedPreStopHook');
  return {
    cause: 'stopping',
    container: container.name,
    summary: 'The container has been told to stop, and still runs.',
    evidence: listEvidence(
      fault?.message,
      container.lifecycle?.preStop && 'Its preStop hook runs first.',
      seconds !== undefined && `It is killed when its grace period of ${seconds}s is over.`,
    ),
    advice: 'To stop sooner, make the program handle SIGTERM: process 1 ignores it otherwise.',
  };
}

function diagnoseOomKilledProcess({ container, run }: Subject): Finding | undefined {
  if (!run?.oomKills || run.end?.reason === 'OOMKilled') return undefined;
  const limit = container.resources?.limits?.memory;
  return {
    cause: 'process-out-of-memory',
    container: container.name,
    summary: 'A process of the container, not its first, was killed for lack of memory.',
    evidence: listEvidence(limit !== undefined && `Its memory limit is ${limit}.`),
    advice: 'Raise resources.limits.memory, or make the program use less.',
  };
}

function isEnding({ view: { pod, status, dropped } }: Subject): boolean {
  return dropped || pod.metadata.deletionTimestamp !== undefined || status.reason !== undefined;
}

/** Its exit code then says nothing of a fault. A sidecar is stopped whenever its pod's work is over. */
function wasToldToStop(subject: Subject): boolean {
  const { view, container, status } = subject;
  if (view.pod.spec.initContainers?.includes(container) && isSidecar(container)) return hasFinished(view.status);
  if (findLastEvent(subject, isOrderlyStop)) return true;
  // Events do not outlast the agent; the codes of SIGKILL and SIGTERM are then the best sign.
  const { exitCode, reason } = status.state?.terminated ?? {};
  return view.status.reason !== undefined && reason === 'Error' && (exitCode === 137 || exitCode === 143);
}

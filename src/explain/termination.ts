// Why a run of a container ended.

import { constants } from 'node:os';
import type { ContainerState } from '../kube/types.js';
import type { Termination as RecordedEnd } from '../pod-api/record.js';
import { WRONG_PROCESSOR } from '../pods/worker/messages.js';
import { UNKNOWN_OUTCOME } from '../runtime/contract.js';
import { describeCause, SEE_LOGS } from './causes.js';
import { type Diagnosis, type Finding, findProbeFailure, listEvidence, type Subject } from './finding.js';
import { recognizeCause } from './foreign.js';

export type Termination = NonNullable<ContainerState['terminated']>;

const SIGNAL_BASE = 128;

const BY_CODE: Partial<Record<number, Diagnosis>> = {
  0: {
    cause: 'exits-at-once',
    summary: 'The program ends without error, and its pod restarts it each time.',
    advice: 'Keep a service in the foreground. For a task, set restartPolicy to Never or OnFailure.',
  },
  126: {
    cause: 'not-executable',
    summary: "The program exited with code 126, a shell's code for a command that cannot be executed.",
    advice: "Check that command's permissions, and the processor that it was built for.",
  },
  127: {
    cause: 'command-not-found',
    summary: "The program exited with code 127, a shell's code for a command or library that is not there.",
    advice: 'Correct the command, or add what is missing to the image.',
  },
};

const SIGNAL_ADVICE: Partial<Record<string, string>> = {
  SIGILL:
    'It may use instructions that this processor lacks, such as AVX2. "agent meta machine" lists those that it has.',
  SIGKILL: "The node did not ask for that. Look for the kernel's out-of-memory killer in dmesg, or for someone's kill.",
  SIGTERM: 'The node did not ask for that. Look for what else on this machine, or in the container, sends it.',
  SIGSYS: 'It made a system call that its seccomp profile forbids.',
};

/** `attempt` is the restart count of the run that ended. */
export function diagnoseTermination(subject: Subject, reported: Termination, attempt: number): Finding {
  const end = findEnd(subject, attempt);
  const cause = end?.cause;
  // A sealed node keeps the container's own words out of its status.
  const ended = end ? { ...reported, message: end.message ?? cause } : reported;
  const reading = interpretExit(subject, ended, end);
  const isOwnWords = ended.message !== cause && !reading.summary.startsWith(ended.message ?? '');
  const finding = {
    ...reading,
    container: subject.container.name,
    evidence: listEvidence(cause !== WRONG_PROCESSOR && cause, isOwnWords && ended.message),
    run: attempt,
  };
  return withProbeCause(subject, finding);
}

/** Adds to the finding of a probe's kill what kept the probe from connecting, if that is known. */
export function withProbeCause(subject: Subject, finding: Finding): Finding {
  const kind = { 'liveness-probe': 'Liveness', 'startup-probe': 'Startup' }[finding.cause];
  const cause = kind && findProbeFailure(subject, kind)?.cause;
  if (!cause) return finding;
  const { summary, advice } = describeCause(cause);
  return { ...finding, summary: `${finding.summary} ${summary}`, advice };
}

/** What the node has recorded of a run's end, which may say more than its status. */
export function findEnd({ run }: Subject, attempt: number): RecordedEnd | undefined {
  return run?.attempt === attempt ? run.end : run?.previous?.end;
}

function interpretExit({ container }: Subject, ended: Termination, end: RecordedEnd | undefined): Diagnosis {
  const { reason, exitCode, message = '' } = ended;
  const step = reason === 'StartError' ? 'start' : 'end';
  const code = end?.causeCode ?? recognizeCause(step, (step === 'start' ? message : end?.cause) ?? '');
  if (code) return describeCause({ code });
  if (step === 'start') {
    return {
      cause: 'start-error',
      summary: 'The container could not be started.',
      advice: 'Fix what the message names.',
    };
  }
  if (reason === 'OOMKilled') return describeOomKill(container.resources?.limits?.memory);
  if (reason === UNKNOWN_OUTCOME.reason) {
    return {
      cause: 'lost',
      summary: 'The container vanished, as when the machine restarts, so how it ended is not known.',
      advice: 'Check whether its work was done before you run it again.',
    };
  }
  const [signal] = Object.entries(constants.signals).find(([, number]) => number === exitCode - SIGNAL_BASE) ?? [];
  if (signal) {
    const advice = SIGNAL_ADVICE[signal] ?? 'The program has crashed. Its output may say where.';
    return { cause: 'signal', summary: `The program was ended by ${signal} (code ${exitCode}).`, advice };
  }
  const summary = `The program exited with code ${exitCode}.`;
  return BY_CODE[exitCode] ?? { cause: 'exit-code', summary, advice: SEE_LOGS };
}

function describeOomKill(limit: string | number | undefined): Diagnosis {
  if (limit === undefined) return describeCause({ code: 'node-out-of-memory' });
  return {
    cause: 'out-of-memory',
    summary: `The container was killed at its memory limit of ${limit}.`,
    advice: 'Raise resources.limits.memory, or make the program use less.',
  };
}

// Why a run of a container ended.

import { constants } from 'node:os';
import type { ContainerState } from '../kube/types.js';
import { WRONG_FORMAT, WRONG_PROCESSOR } from '../pods/worker/messages.js';
import { UNKNOWN_OUTCOME } from '../runtime/contract.js';
import { byRules, type Finding, listEvidence, type Rule, type Subject } from './finding.js';

export type Termination = NonNullable<ContainerState['terminated']>;
type Reading = Pick<Finding, 'cause' | 'summary' | 'advice'>;

const SIGNAL_BASE = 128;
const WRONG_PROCESSOR_ADVICE =
  'Use an image that was built for this machine. Give a script a first line such as #!/bin/sh.';

/** For what the node itself knows of the end. */
const CAUSE_RULES: Rule[] = [
  [
    'liveness-probe',
    /^Liveness probe/,
    'The node stopped the container because its liveness probe kept failing.',
    'Mend what the probe tests, or allow more time with timeoutSeconds, failureThreshold or a startupProbe.',
  ],
  [
    'startup-probe',
    /^Startup probe/,
    'The node stopped the container because its startup probe did not pass in time.',
    'Mend what the probe tests, or raise its failureThreshold.',
  ],
  [
    'post-start-hook',
    /^PostStartHook/,
    'The node stopped the container because its postStart hook failed.',
    'Mend the hook. It runs at the same time as the program, which may not be up yet.',
  ],
  ['wrong-processor', /^The program was not built/, `${WRONG_PROCESSOR}.`, WRONG_PROCESSOR_ADVICE],
];

const START_RULES: Rule[] = [
  ['wrong-processor', WRONG_FORMAT, `${WRONG_PROCESSOR}.`, WRONG_PROCESSOR_ADVICE],
  [
    'working-directory',
    /working directory|chdir to cwd/,
    'The working directory cannot be entered.',
    'Correct workingDir, or run as a user who may enter it.',
  ],
  [
    'command-not-found',
    /executable file not found/,
    'The command is not in the image.',
    'Correct the command, or give its whole path. Its first word is the program alone, with no arguments.',
  ],
  [
    'command-not-found',
    /exec.*no such file/i,
    'The program, or the interpreter or loader that it names, is not in the image.',
    'Correct the path. If the file is there, look for Windows line ends in a script, or a program that needs another C library.',
  ],
  [
    'not-executable',
    /exec.*permission denied/i,
    'The command may not be executed.',
    "Give the file the execute permission for the container's user; in a volume, with defaultMode.",
  ],
  ['start-error', /^/, 'The container could not be started.', 'Mend what the message names.'],
];

const BY_CODE: Partial<Record<number, Reading>> = {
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
export function diagnoseTermination(subject: Subject, ended: Termination, attempt: number): Finding {
  const cause = findCause(subject, attempt);
  const reading = interpretExit(subject, ended, cause);
  const isOwnWords = ended.message !== cause && !reading.summary.startsWith(ended.message ?? '');
  return {
    ...reading,
    container: subject.container.name,
    evidence: listEvidence(cause !== WRONG_PROCESSOR && cause, isOwnWords && ended.message),
    run: attempt,
  };
}

/** What the node knows of why a run ended, beyond its code. */
export function findCause({ run }: Subject, attempt: number): string | undefined {
  return (run?.attempt === attempt ? run.end : run?.previous?.end)?.cause;
}

function interpretExit({ container }: Subject, { reason, exitCode, message = '' }: Termination, cause = ''): Reading {
  if (reason === 'OOMKilled') return lackOfMemory(container.resources?.limits?.memory, cause);
  const known = byRules(CAUSE_RULES, cause) ?? (reason === 'StartError' ? byRules(START_RULES, message) : undefined);
  if (known) return known;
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
  const advice = 'The fault is the program\'s own. "agent logs" prints all its output.';
  return BY_CODE[exitCode] ?? { cause: 'exit-code', summary: `The program exited with code ${exitCode}.`, advice };
}

function lackOfMemory(limit: string | number | undefined, cause: string): Reading {
  if (limit === undefined || cause.includes('within its own limit')) {
    return {
      cause: 'node-out-of-memory',
      summary: 'The container was killed because its pod or the node ran out of memory.',
      advice: 'Give the node more memory or run less at once. "agent top" shows what uses it.',
    };
  }
  return {
    cause: 'out-of-memory',
    summary: `The container was killed at its memory limit of ${limit}.`,
    advice: 'Raise resources.limits.memory, or make the program use less.',
  };
}

// Why a container has not started.

import type { Cause, CauseCode } from '../errors/causes.js';
import type { PodEvent } from '../pod-api/source.js';
import { describeCause, LOAD, RESUMES } from './causes.js';
import { type Diagnosis, type Finding, findLastEvent, listEvidence, type Subject } from './finding.js';
import { recognizeCause } from './foreign.js';

const FIX = 'Fix what the message names.';

/** For a failure with no cause code, by the reason of its waiting state or its event. */
const BY_REASON: Partial<Record<string, [cause: string, summary: string, advice: string]>> = {
  AwaitingApproval: ['awaiting-approval', "It waits for the approval of the node's owner.", 'See "agent approvals".'],
  CreateContainerConfigError: ['container-config', "The container's configuration is not valid.", `${FIX} ${RESUMES}`],
  CreateContainerError: ['container-create', 'The runtime cannot create the container.', FIX],
  FailedMount: ['volume', 'A volume cannot be set up.', `${FIX} ${RESUMES}`],
  FailedCreatePodSandBox: [
    'sandbox',
    "The pod's sandbox or network cannot be set up.",
    'Check the runtime and the CNI configuration; "agent status" shows their state.',
  ],
  FailedSync: ['runtime-down', 'The runtime does not answer.', `Start it; "agent status" shows its error. ${RESUMES}`],
};

/** kubelet's reasons that are a cause by themselves. */
const IMAGE_REASONS: Partial<Record<string, CauseCode>> = {
  ErrImagePull: 'image-pull',
  ImagePullBackOff: 'image-pull',
  ErrImageNeverPull: 'image-absent',
  InvalidImageName: 'image-name-invalid',
  InspectFailed: 'image-name-invalid',
};

/** With these, a local image of a similar name is the likelier explanation. */
const MAY_BE_MISNAMED = ['image-pull', 'image-absent', 'image-not-found', 'registry-unreachable'];

/** Undefined if the container only waits for its turn, or for work that is going well. */
export function diagnoseWaiting(subject: Subject): Finding | undefined {
  const { reason = '', message } = subject.status.state?.waiting ?? {};
  if (message) {
    // Everything that fails before a container is made shows one reason. The event's is more exact.
    const isVague = reason === 'ContainerCreating' || reason === 'PodInitializing';
    const event = findLastEvent(subject, (each) => each.message === message);
    return describeObstacle(subject, { reason: (isVague && event?.reason) || reason, message, cause: event?.cause });
  }
  const container = subject.container.name;
  if (subject.run?.awaitsHook) {
    const advice = 'The container counts as running only once the hook has returned. Make it return sooner.';
    return {
      cause: 'post-start-running',
      container,
      summary: 'The postStart hook has not finished.',
      evidence: [],
      advice,
    };
  }
  const last = findLastEvent(subject, (event) => event.container === container);
  if (last?.reason !== 'Pulling') return undefined;
  const advice = `Wait, or next time ${LOAD} beforehand.`;
  return { cause: 'pulling', container, summary: 'The image is being pulled.', evidence: [last.message], advice };
}

/** Of a container whose pod was ended before it could start. Its status no longer says what it waited for. */
export function diagnoseStartFailure(subject: Subject): Finding | undefined {
  const { reason: verdict } = subject.view.status;
  const event = findLastEvent(
    subject,
    ({ type, reason }) => type === 'Warning' && reason !== verdict && reason !== 'NotEnforced',
  );
  return event && describeObstacle(subject, event);
}

function describeObstacle({ container }: Subject, { reason, message, cause }: Omit<PodEvent, 'type'>): Finding {
  const words = message.replace(/^Back-off pulling image "[^"]*": ErrImagePull: /, '');
  const isPull = /^(?:Failed to pull|Back-off pulling) image/.test(message);
  const code = cause?.code ?? IMAGE_REASONS[reason] ?? (isPull ? 'image-pull' : recognizeCause('create', words));
  const diagnosis = code ? describeCause(refine({ ...cause, code }, words)) : describeReason(reason);
  return { ...diagnosis, container: container.name, evidence: listEvidence(words) };
}

function refine({ code: given, names = [] }: Cause, words: string): Cause {
  const code = (given === 'image-pull' && recognizeCause('pull', words)) || given;
  const isMisnamed = names.length > 0 && MAY_BE_MISNAMED.includes(code);
  return isMisnamed ? { code: 'image-misnamed', names: [names.join(', ')] } : { code, names };
}

function describeReason(reason: string): Diagnosis {
  const [cause, summary, advice] = BY_REASON[reason] ?? [
    'held-up',
    'Something holds up the start.',
    `${FIX} The node keeps trying.`,
  ];
  return { cause, summary, advice };
}

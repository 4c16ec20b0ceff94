// Why a container has not started.
import { byRules, type Finding, lastEvent, listEvidence, type Rule, type Subject } from './finding.js';

const LOAD = 'bring the image with "agent image load"';

/** These know containerd's words as well as Skiff's own. */
const PULL_RULES: Rule[] = [
  [
    'wrong-processor',
    /the image is for|no match for platform/,
    'The image was built for another type of processor.',
    'Use an image that was built for this machine, or a multi-platform one.',
  ],
  [
    'registry-login-refused',
    /refused the login/,
    'The registry refuses the login that it was given.',
    'Correct the password in the pull secret or in images.registries. A changed secret is tried at once.',
  ],
  [
    'registry-login',
    /wants a login|unauthorized|authoriz\w+ failed|access denied|no basic auth/i,
    'The registry wants a login.',
    'Name a Secret with one in imagePullSecrets, or give one in images.registries.',
  ],
  [
    'disk-full',
    /ENOSPC|no space left|disk is full/i,
    'The disk has no room for the image.',
    'Free some, for example with "agent image prune".',
  ],
  [
    'image-misnamed',
    /not found.*\(this node has (.+)\)$/,
    'The registry has no such image, but this node has $1.',
    'Use that name in the pod, or give the local image this one with "agent image tag".',
  ],
  ['image-not-found', /not found/, 'The registry has no such image.', `Check the name and the tag, or ${LOAD}.`],
  [
    'registry-tls',
    /certificate|speaks (?:plain HTTP|HTTPS)|HTTP response to HTTPS/,
    'The node and the registry do not agree on TLS.',
    "Correct the registry's entry in images.registries.",
  ],
  [
    'image-misnamed',
    /\(this node has (.+)\)$/,
    'The image cannot be pulled, but this node has $1.',
    'Use that name in the pod, or give the local image this one with "agent image tag".',
  ],
  [
    'registry-unreachable',
    /cannot reach|sent nothing|broke off|dial tcp|i\/o timeout/,
    'The registry cannot be reached.',
    `Check its name, the network and any proxy. On an offline machine, ${LOAD}.`,
  ],
  [
    'image-pull',
    /^/,
    'The image cannot be pulled.',
    `Mend what the message names, or ${LOAD}. The pull is tried again by itself.`,
  ],
];

const RESUMES = 'The pod then goes on by itself.';

const RULES: Rule[] = [
  [
    'image-misnamed',
    /^ErrImageNeverPull: .*; it has (.+?)\. It is not pulled/,
    'The image is not on this node and may not be pulled, but the node has $1.',
    'Use that name in the pod, or give the local image this one with "agent image tag".',
  ],
  [
    'image-absent',
    /^ErrImageNeverPull/,
    'The image is not on this node, and may not be pulled.',
    `Check the name, or ${LOAD}. ${RESUMES}`,
  ],
  [
    'image-name-invalid',
    /^(?:InvalidImageName|InspectFailed)/,
    "The image's name is not valid.",
    'Write it as [REGISTRY/]NAME[:TAG], with the name in lower case.',
  ],
  [
    'missing-key',
    /couldn't find key (\S+) in (\w+ \S+)/,
    'The $2 has no key $1.',
    `Add the key, correct its name, or mark the reference optional. ${RESUMES}`,
  ],
  [
    'missing-key',
    /non-existent \w+ key: ([^\s;]+)/,
    'A volume asks for the key $1, which its ConfigMap or Secret lacks.',
    `Add the key, or correct the volume's items. ${RESUMES}`,
  ],
  [
    'missing-object',
    /\b((?:configmap|secret) "[^"]+") not found/,
    "The $1 does not exist in the pod's namespace.",
    `Create it, or mark the reference optional. ${RESUMES}`,
  ],
  [
    'claim-unbound',
    /persistentvolumeclaim ("[^"]+") is missing/,
    'The volume claim $1 is missing or not bound.',
    `Create the claim and a volume that fits it. ${RESUMES}`,
  ],
  [
    'host-path',
    /host ?path/i,
    'A path of this machine cannot be mounted.',
    "Create it, or correct the volume's path or type.",
  ],
  [
    'needs-control-plane',
    /needs a control plane/,
    'The pod asks for something that only a control plane has.',
    'Remove it from the manifest, or create the pod through an API server.',
  ],
  [
    'runs-as-root',
    /runAsNonRoot|non-root policy/,
    'The pod forbids root, and the container may run as root.',
    'Set securityContext.runAsUser to a number other than 0.',
  ],
  [
    'no-command',
    /no command specified/,
    'Neither the image nor the container says what to run.',
    'Give the container a command.',
  ],
  [
    'disk-full',
    /ENOSPC|no space left/i,
    "The node's disk is full.",
    `Free some room, for example with "agent image prune". ${RESUMES}`,
  ],
  [
    'unplaced',
    /the other cluster has not placed/,
    'The cluster that runs the pod has no place for it.',
    "Lower the pod's requests, or add room or quota there.",
  ],
  [
    'container-config',
    /^CreateContainerConfigError/,
    "The container's configuration cannot be put together.",
    `Mend what the message names. ${RESUMES}`,
  ],
  [
    'container-create',
    /^CreateContainerError/,
    'The runtime cannot create the container.',
    'Mend what the message names.',
  ],
  ['volume', /^FailedMount/, 'A volume cannot be set up.', `Mend what the message names. ${RESUMES}`],
  [
    'sandbox',
    /^FailedCreatePodSandBox/,
    "The pod's sandbox or network cannot be set up.",
    'Check the runtime and the CNI configuration; "agent status" shows their state.',
  ],
  [
    'runtime-down',
    /^FailedSync/,
    'The runtime does not answer.',
    `Start it; "agent status" shows its error. ${RESUMES}`,
  ],
  ['held-up', /^/, 'Something holds up the start.', 'Mend what the message names. The node keeps trying.'],
];

/** Undefined if the container only waits for its turn, or for work that is going well. */
export function diagnoseWaiting(subject: Subject): Finding | undefined {
  const { reason = '', message } = subject.status.state?.waiting ?? {};
  if (message) {
    // Everything that fails before a container is made shows one reason. The event's is more exact.
    const isVague = reason === 'ContainerCreating' || reason === 'PodInitializing';
    const event = isVague ? lastEvent(subject, (each) => each.message === message) : undefined;
    return obstacle(subject, event?.reason ?? reason, message);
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
  const last = lastEvent(subject, (event) => event.container === container);
  if (last?.reason !== 'Pulling') return undefined;
  const advice = `Wait, or next time ${LOAD} beforehand.`;
  return { cause: 'pulling', container, summary: 'The image is being pulled.', evidence: [last.message], advice };
}

/** Of a container whose pod was ended before it could start. Its status no longer says what it waited for. */
export function diagnoseStartFailure(subject: Subject): Finding | undefined {
  const { reason: verdict } = subject.view.status;
  const event = lastEvent(
    subject,
    ({ type, reason }) => type === 'Warning' && reason !== verdict && reason !== 'NotEnforced',
  );
  return event && obstacle(subject, event.reason, event.message);
}

function obstacle({ container }: Subject, reason: string, message: string): Finding | undefined {
  const isPull =
    /^(?:ErrImagePull|ImagePullBackOff)$/.test(reason) || /^(?:Failed to pull|Back-off pulling) image/.test(message);
  const words = message.replace(/^Back-off pulling image "[^"]*": ErrImagePull: /, '');
  const known = isPull ? byRules(PULL_RULES, words) : byRules(RULES, `${reason}: ${words}`);
  return known && { ...known, container: container.name, evidence: listEvidence(words) };
}

// What each cause code means to an operator.
import type { Cause, CauseCode } from '../errors/causes.js';
import { ARCHITECTURE } from '../images/oci/platform.js';
import type { Diagnosis } from './finding.js';

export const LOAD = 'bring the image with "agent image load"';
export const SEE_LOGS = '"agent logs" prints all its output.';
export const RESUMES = 'The pod then goes on by itself.';

/** A summary and a remedy. `$1` and `$2` stand for the cause's names. */
const CAUSES: Record<CauseCode, [summary: string, advice: string]> = {
  'registry-login': [
    'The registry wants a login.',
    'Name a Secret with one in imagePullSecrets, or give one in images.registries.',
  ],
  'registry-login-refused': [
    'The registry refuses the login that it was given.',
    'Correct the password in the pull secret or in images.registries. A changed secret is tried at once.',
  ],
  'registry-tls': [
    'The node and the registry do not agree on TLS.',
    "Correct the registry's entry in images.registries.",
  ],
  'registry-unreachable': [
    'The registry cannot be reached.',
    `Check its name, the network and any proxy. On an offline machine, ${LOAD}.`,
  ],
  'image-not-found': ['The registry has no such image.', `Check the name and the tag, or ${LOAD}.`],
  'image-misnamed': [
    'No image of that name is available, but this node has $1.',
    'Use that name in the pod, or give the local image this one with "agent image tag".',
  ],
  'image-absent': ['The image is not on this node, and may not be pulled.', `Check the name, or ${LOAD}. ${RESUMES}`],
  'image-name-invalid': [
    "The image's name is not valid.",
    'Write it as [REGISTRY/]NAME[:TAG], with the name in lower case.',
  ],
  'image-pull': ['The image cannot be pulled.', `Fix what the message names, or ${LOAD}. The pull is retried.`],
  'wrong-processor': [
    `The image or its program was not built for this machine's processor (${ARCHITECTURE}).`,
    'Use an image that was built for this machine. If the program is a script, give it a first line such as #!/bin/sh.',
  ],
  'missing-object': [
    "The $1 does not exist in the pod's namespace.",
    `Create it, or mark the reference optional. ${RESUMES}`,
  ],
  'missing-key': ['The $1 has no key $2.', `Add the key, correct its name, or mark the reference optional. ${RESUMES}`],
  'claim-unbound': [
    'The volume claim "$1" is missing or not bound.',
    `Create the claim and a volume that fits it. ${RESUMES}`,
  ],
  'host-path': ['A path of this machine cannot be mounted.', "Create it, or correct the volume's path or type."],
  'needs-control-plane': [
    'The pod asks for something that only a control plane has.',
    'Remove it from the manifest, or create the pod through an API server.',
  ],
  'runs-as-root': [
    'The pod forbids root, and the container may run as root.',
    'Set securityContext.runAsUser to a number other than 0.',
  ],
  'no-command': ['Neither the image nor the container says what to run.', 'Give the container a command.'],
  'disk-full': ["The node's disk is full.", `Free some room, for example with "agent image prune". ${RESUMES}`],
  unplaced: [
    'The cluster that runs the pod has no place for it.',
    "Lower the pod's requests, or add room or quota there.",
  ],
  'port-taken': [
    'A port that the container needs is taken.',
    "Pods on the node's network share its ports. End the holder, or choose another port.",
  ],
  'command-not-found': [
    'The command is not in the image.',
    'Correct the command, or give its whole path. Its first word is the program alone, with no arguments.',
  ],
  'not-executable': [
    'The command may not be executed.',
    "Give the file the execute permission for the container's user; in a volume, with defaultMode.",
  ],
  'missing-interpreter': [
    "The script's interpreter is not in the image.",
    'Correct its #! line, or use an image that has that interpreter.',
  ],
  'missing-loader': [
    "The program's dynamic loader is not in the image.",
    "Build it statically or for the image's C library (glibc or musl), or use an image that has that loader.",
  ],
  'crlf-script': [
    'The script has Windows (CR LF) line ends, so its #! line names no program.',
    'Save it with LF line ends, as dos2unix does.',
  ],
  'no-shebang': [
    'The command is not a Linux program, and does not start with "#!".',
    'Give a script a first line such as #!/bin/sh, with no byte order mark before it.',
  ],
  'probe-port': [
    "The probe asks for port $1 at the pod's address, but the pod listens on $2.",
    "Point the probe at the program's port, and have the program listen on 0.0.0.0. If it is slow to start, add a startupProbe.",
  ],
  'working-directory': [
    'The working directory cannot be entered.',
    'Correct workingDir, or run as a user who may enter it.',
  ],
  'liveness-probe': [
    'The node stopped the container because its liveness probe kept failing.',
    'Fix what the probe tests, or allow more time with timeoutSeconds, failureThreshold or a startupProbe.',
  ],
  'startup-probe': [
    'The node stopped the container because its startup probe did not pass in time.',
    'Fix what the probe tests, or raise its failureThreshold.',
  ],
  'post-start-hook': [
    'The node stopped the container because its postStart hook failed.',
    'Fix the hook. It runs at the same time as the program, which may not be up yet.',
  ],
  'node-out-of-memory': [
    'The container was killed because its pod or the node ran out of memory.',
    'Give the node more memory or run less at once. "agent top" shows what uses it.',
  ],
};

export function describeCause({ code, names = [] }: Cause): Diagnosis {
  const [summary, advice] = CAUSES[code];
  return { cause: code, summary: summary.replace(/\$(\d)/g, (_, place) => names[place - 1] ?? ''), advice };
}

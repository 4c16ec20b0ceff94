// Reads a workload's output for system errors, and checks each against the pod's spec and the node.
import { statSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { readIfPresent } from '../host/files.js';
import type { Container, Volume } from '../kube/types.js';
import { isOnNodeNetwork, type PodView } from '../pod-api/runner.js';
import { describeCause, SEE_LOGS } from './causes.js';
import type { Diagnosis } from './finding.js';
import type { NodeNetwork } from './node-network.js';

export interface Case {
  view: PodView;
  container: Container;
  /** The end of the run's output. */
  output: string[];
  /** Undefined if no agent runs. */
  inspectNetwork(): Promise<NodeNetwork | undefined>;
}

export type Symptom = Diagnosis & { evidence: string[] };
type Check = (line: string, subject: Case) => Promise<Symptom | undefined> | Symptom | undefined;

/** The C library's words for an error, and those of common languages and tools. */
const SIGNS: [words: RegExp, ...checks: Check[]][] = [
  [/address (?:already )?in use|EADDRINUSE/i, checkPortHolder],
  [/read-only file ?system|EROFS/i, checkReadOnly],
  [/permission denied|EACCES|not permitted|EPERM/i, checkLowPort, checkHostPathOwner],
  [
    /bad address|service not known|name resolution|(?:not|n't|unable to) resolve|no such host|host not found|ENOTFOUND|EAI_AGAIN|NXDOMAIN|UnknownHost/i,
    checkClusterDns,
  ],
  [
    /timed? ?out|refused|unreachable|no route to host|(?:failed to|not|n't) connect|E(?:HOST|NET)UNREACH/i,
    checkServiceProxy,
  ],
  [/^exec \S+: no such file or directory$/, describeRuncFailure],
  [/no such file|no space left|quota exceeded|cannot allocate memory|too many open files|temporarily unavailable/i],
];

/** The cause that the last recognized error in the output points to. */
export async function findSymptom(subject: Case): Promise<Symptom | undefined> {
  for (const line of subject.output.toReversed()) {
    for (const check of SIGNS.flatMap(([words, ...checks]) => (words.test(line) ? checks : []))) {
      const symptom = await check(line, subject);
      if (symptom) return { ...symptom, evidence: [line, ...symptom.evidence] };
    }
  }
  // A server may exit without printing that its port is taken.
  const taken = subject.view.history.findLast(
    ({ reason, container }) => reason === 'PortInUse' && container === subject.container.name,
  );
  return taken && { ...describeCause({ code: 'port-taken' }), evidence: [taken.message] };
}

/** For a failure with no symptom. It blames the program only if nothing of the node or the spec may be behind it. */
export function adviseOnExit({ view, container, output }: Case): string {
  const { readOnlyRootFilesystem, capabilities, seccompProfile } = container.securityContext ?? {};
  const errorLine = output.findLast((line) => SIGNS.some(([words]) => words.test(line)));
  const mountsHostPath = listMounts(view, container).some(({ volume }) => volume?.hostPath);
  const suspects = [
    errorLine && `the system error in its output ("${errorLine.trim()}")`,
    readOnlyRootFilesystem && 'readOnlyRootFilesystem, which fails every write outside a volume',
    mountsHostPath && getUser(view, container) && 'runAsUser, which may have no rights to its host paths',
    capabilities?.drop?.length && 'the capabilities that it drops',
    (seccompProfile ?? view.pod.spec.securityContext?.seccompProfile)?.type === 'Localhost' && 'its seccomp profile',
    view.runs?.[container.name]?.oomKills && 'its memory limit',
  ].filter(Boolean);
  if (suspects.length > 0) return `Check ${suspects.join('; and ')}. ${SEE_LOGS}`;
  if (output.length === 0) return 'It left no output to go by. Look up what this exit code means for the program.';
  return `The fault is the program's own: nothing in its output or its spec points to the node. ${SEE_LOGS}`;
}

async function checkPortHolder(line: string, subject: Case): Promise<Symptom> {
  const { view, container } = subject;
  const taken = describeCause({ code: 'port-taken' });
  if (!isOnNodeNetwork(view)) {
    return { ...taken, advice: "A pod's containers share its ports. Give each its own.", evidence: [] };
  }
  const { listeners = [] } = (await subject.inspectNetwork()) ?? {};
  const held = listPorts(line, container).flatMap((port) => listeners.find((each) => each.port === port) ?? [])[0];
  if (held) {
    const holder = held.pod ? `pod ${held.pod}` : 'a process outside any pod';
    return { ...taken, summary: `Port ${held.port} is held by ${holder}.`, evidence: [] };
  }
  const warned = view.history.findLast(({ reason }) => reason === 'PortInUse');
  const others = listeners.filter(({ pod }) => pod).map(({ port, pod }) => `Pod ${pod} listens on port ${port}.`);
  return { ...taken, evidence: warned ? [warned.message] : [...new Set(others)].slice(0, 10) };
}

function checkReadOnly(line: string, { view, container }: Case): Symptom | undefined {
  const mounts = listMounts(view, container);
  const readOnly = mounts.filter(({ readOnly, volume: { configMap, secret, projected, downwardAPI } = {} }) =>
    [readOnly, configMap, secret, projected, downwardAPI].some(Boolean),
  );
  const mount = readOnly.find(({ mountPath }) => findPathUnder(mountPath, line));
  if (mount) {
    return {
      cause: 'read-only-volume',
      summary: `The program writes under ${mount.mountPath}, where the volume ${mount.name} is read-only.`,
      advice: 'Write elsewhere, such as in an emptyDir volume. ConfigMaps and Secrets are always read-only.',
      evidence: [],
    };
  }
  if (!container.securityContext?.readOnlyRootFilesystem) return undefined;
  return {
    cause: 'read-only-root',
    summary: 'The program writes outside its volumes, which readOnlyRootFilesystem forbids.',
    advice: 'Mount an emptyDir volume at the folder that it writes to, or remove readOnlyRootFilesystem.',
    evidence: [],
  };
}

function checkLowPort(line: string, { view, container, output }: Case): Symptom | undefined {
  // A traceback names the call a few lines before the error.
  const context = output.slice(0, output.lastIndexOf(line) + 1).slice(-4);
  if (!/bind|listen/i.test(context.join()) || !isOnNodeNetwork(view)) return undefined;
  const first = Number(readIfPresent('/proc/sys/net/ipv4/ip_unprivileged_port_start') ?? 1024);
  const port = listPorts(line, container).find((each) => each < first);
  if (!port) return undefined;
  return {
    cause: 'low-port',
    summary: `The program may not listen on port ${port}: on the node's network, ports below ${first} are only for the machine's root.`,
    advice: `Use a port from ${first} up, or have the machine's owner lower the sysctl net.ipv4.ip_unprivileged_port_start.`,
    evidence: [],
  };
}

function checkHostPathOwner(line: string, { view, container }: Case): Symptom | undefined {
  const user = getUser(view, container);
  const namesPath = /(?:^|[\s'"(])\/\w/.test(line.replace(/^\S+: /, ''));
  for (const { mountPath, subPath = '', volume } of user === 0 ? [] : listMounts(view, container)) {
    const named = findPathUnder(mountPath, line);
    if (!volume?.hostPath || (namesPath && !named)) continue;
    const { path, uid, mode } = statNearest(
      join(volume.hostPath.path, subPath, relative(mountPath, named ?? mountPath)),
    );
    if (uid === user || (mode & 0o006) === 0o006) continue;
    return {
      cause: 'host-path-owner',
      summary:
        `The container runs as ${user ? `user ${user} (runAsUser)` : "its image's user"}, and the host path ${path} ` +
        `belongs to ${uid === 0 ? 'root' : `user ${uid}`}, with mode ${(mode & 0o777).toString(8)}.`,
      advice: 'Give that path to the user with chown, or run as its owner. fsGroup does not apply to host paths.',
      evidence: [],
    };
  }
  return undefined;
}

async function checkClusterDns(line: string, subject: Case): Promise<Symptom | undefined> {
  const { cluster } = (await subject.inspectNetwork()) ?? {};
  if (!cluster) return undefined;
  const isClusterName = (word: string): boolean =>
    /\.svc(?:\.|$)/.test(word) ||
    cluster.services.some(({ name, namespace }) => word === name || word === `${name}.${namespace}`);
  // The error of some languages leaves the name out.
  const namesHost = /'[\w.-]+'|"[\w.-]+"|[a-z]\.[a-z]+\.[a-z]|\.(?:com|org|net|io|cn)\b/.test(line);
  const name = listWords(line, namesHost ? undefined : subject.container).find(isClusterName);
  if (!name) return undefined;
  if (!cluster.hasDns) {
    return {
      cause: 'no-cluster-dns',
      summary: `The cluster's name ${name} does not resolve, because this node has no --cluster-dns.`,
      advice: "Start the agent with --cluster-dns and the address of the cluster's DNS, then create the pod again.",
      evidence: [],
    };
  }
  const { dnsPolicy = 'ClusterFirst', hostNetwork } = subject.view.pod.spec;
  if (dnsPolicy !== 'Default' && !(hostNetwork && dnsPolicy === 'ClusterFirst')) return undefined;
  return {
    cause: 'dns-policy',
    summary: `The cluster's name ${name} does not resolve, because the pod uses the machine's resolver.`,
    advice: 'Set dnsPolicy to ClusterFirstWithHostNet.',
    evidence: [],
  };
}

async function checkServiceProxy(line: string, subject: Case): Promise<Symptom | undefined> {
  const { cluster } = (await subject.inspectNetwork()) ?? {};
  if (!cluster || cluster.hasServiceProxy) return undefined;
  const words = listWords(line, /\d+\.\d+\.\d+\.\d+/.test(line) ? undefined : subject.container);
  const service = cluster.services.find(
    ({ name, address }) =>
      address && (words.includes(address) || words.includes(`${name.toUpperCase().replaceAll('-', '_')}_SERVICE_HOST`)),
  );
  if (!service) return undefined;
  return {
    cause: 'no-kube-proxy',
    summary: `${service.address} is the address of the Service ${service.namespace}/${service.name}, and no kube-proxy runs on this node to carry its traffic.`,
    advice: "Run kube-proxy or a replacement for it on this node, or connect to the pods' own addresses.",
    evidence: [],
  };
}

/** runc reports this after the start, and does not say which file is missing. */
function describeRuncFailure(): Symptom {
  return {
    cause: 'command-not-found',
    summary: 'The program is there, but the interpreter or the loader that it names is not.',
    advice:
      "For a script, check its #! line and that its line ends are not CR LF. For a program, check that it was built for the image's C library.",
    evidence: [],
  };
}

function getUser({ pod }: PodView, { securityContext }: Container): number | undefined {
  return securityContext?.runAsUser ?? pod.spec.securityContext?.runAsUser;
}

type Mount = NonNullable<Container['volumeMounts']>[number] & { volume?: Volume };

/** The innermost first. */
function listMounts({ pod }: PodView, { volumeMounts = [] }: Container): Mount[] {
  return volumeMounts
    .map((mount) => ({ ...mount, volume: pod.spec.volumes?.find(({ name }) => name === mount.name) }))
    .sort((a, b) => b.mountPath.length - a.mountPath.length);
}

function findPathUnder(folder: string, line: string): string | undefined {
  return line.match(/(?<![\w.])\/[^\s'"’:,)]*/g)?.find((path) => !`${relative(folder, path)}/`.startsWith('../'));
}

function statNearest(path: string): { path: string; uid: number; mode: number } {
  try {
    const { uid, mode } = statSync(path);
    return { path, uid, mode };
  } catch {
    return statNearest(dirname(path));
  }
}

/** The names, addresses and numbers in a line, and then those in the container's command and variables. */
function listWords(line: string, container: Container | undefined): string[] {
  const { command = [], args = [], env = [] } = container ?? {};
  return [line, ...command, ...args, ...env.map(({ value }) => value)].join(' ').match(/\w(?:[\w.-]*\w)?/g) ?? [];
}

/** The ports that the program may have asked for, the likeliest first. */
function listPorts(line: string, container: Container): number[] {
  const { command = [], args = [], env = [], ports = [] } = container;
  const spec = [...command, ...args, ...env.map(({ name, value }) => `${name}=${value}`)].join(' ');
  const findMarked = (text: string): string[] =>
    text.match(/(?<=(?:\.\d+|[\]*\s:]|localhost):|(?:port|listen|-l?p)\W{1,2})\d+\b/gi) ?? [];
  const bare = listWords('', container).filter((word) => /^\d{2,5}$/.test(word));
  return [...findMarked(line), ...findMarked(spec), ...ports.map(({ containerPort }) => containerPort), ...bare].map(
    Number,
  );
}

// Finding the pod and the container that a command line means.
import { type Command, Option } from 'commander';
import { UsageError, UserError } from '../errors/errors.js';
import type { Pod } from '../kube/types.js';
import { printable } from '../log/printable.js';
import { allContainers, hasFinished } from '../pod-api/pod.js';
import type { PodView } from '../pod-api/runner.js';
import { listSome } from './output.js';

export interface PodName {
  namespace?: string;
  name: string;
  /** Set if the same words can also mean a workload, as `job/train` can. A pod in a namespace `job` comes first. */
  workload?: { kind: string; namespace?: string };
}

export interface PodFilterOptions {
  namespace?: string;
  selector?: string;
}

/** kubectl's names for the kinds of workload. */
const WORKLOADS: Record<string, RegExp> = {
  Deployment: /^(?:deployments?|deploy)(?:\.apps)?$/,
  ReplicaSet: /^(?:replicasets?|rs)(?:\.apps)?$/,
  ReplicationController: /^(?:replicationcontrollers?|rc)$/,
  StatefulSet: /^(?:statefulsets?|sts)(?:\.apps)?$/,
  DaemonSet: /^(?:daemonsets?|ds)(?:\.apps)?$/,
  Job: /^jobs?(?:\.batch)?$/,
  CronJob: /^(?:cronjobs?|cj)(?:\.batch)?$/,
};

/** Adds the argument `<pod>`, and `-n`. */
export function withPod(command: Command): Command {
  return command
    .argument('<pod>', 'NAME, NAMESPACE/NAME, or a workload such as job/NAME for one of its pods')
    .option('-n, --namespace <name>', "the pod's namespace; needed only if its name is not unique");
}

/** Adds `-n`, `-l` and `-A`, for a command that lists pods. */
export function withPodFilter(command: Command): Command {
  return command
    .option('-n, --namespace <name>', 'only the pods of this namespace')
    .option('-l, --selector <labels>', 'only the pods with these labels, as in app=web,tier!=db')
    .addOption(new Option('-A, --all-namespaces', "kubectl's flag; it is the default here").hideHelp());
}

/** Also takes kubectl's `pod/NAME` and `KIND/NAME`. */
export function parsePodName(text: string, namespace?: string): PodName {
  const [name = '', prefix] = text
    .replace(/^pods?\/(?=.)/, '')
    .split(/\/(.*)/, 2)
    .reverse();
  const kind = Object.keys(WORKLOADS).find((each) => WORKLOADS[each]?.test(prefix ?? ''));
  return { name, namespace: prefix ?? namespace, ...(kind && { workload: { kind, namespace } }) };
}

/** Those of `candidates` that have this name. Fails if they are in several namespaces. */
export function filterByName<T>(
  wanted: PodName,
  candidates: T[],
  nameOf: (candidate: T) => { namespace: string; name: string },
): T[] {
  const found = candidates.filter((candidate) => {
    const { namespace, name } = nameOf(candidate);
    return name === wanted.name && namespace === (wanted.namespace ?? namespace);
  });
  const namespaces = new Set(found.map((candidate) => nameOf(candidate).namespace));
  if (namespaces.size <= 1) return found;
  throw new UserError(`there is a pod ${wanted.name} in each of ${listSome([...namespaces])}; choose one with -n`);
}

/** Of several with one name, the newest that has neither finished nor been deleted, else the newest. */
export function findPod(wanted: PodName, views: PodView[]): PodView | undefined {
  const isActive = ({ pod, status, dropped }: PodView): boolean =>
    !(dropped || pod.metadata.deletionTimestamp || hasFinished(status));
  const named = filterByName(wanted, views, ({ pod }) => pod.metadata);
  const found = named.length > 0 ? named : findOwned(wanted, views);
  return found.findLast(isActive) ?? found.at(-1);
}

/** The pods of a workload. Fails if workloads of that name are in several namespaces. */
function findOwned(wanted: PodName, views: PodView[]): PodView[] {
  const { name, workload } = wanted;
  const owned = views.filter(({ pod }) => isOwnedBy(wanted, pod));
  return filterByName({ name, namespace: workload?.namespace }, owned, ({ pod }) => ({ ...pod.metadata, name }));
}

/**
 * A node sees only pods, so their owner's owner is inferred from the name. A CronJob names a Job after the scheduled
 * time in minutes since 1970, and a Deployment names a ReplicaSet after the hash of its template.
 */
function isOwnedBy({ name, workload }: PodName, { metadata }: Pod): boolean {
  if (!workload || metadata.namespace !== (workload.namespace ?? metadata.namespace)) return false;
  return (metadata.ownerReferences ?? []).some((owner) => {
    if (owner.kind === workload.kind) return owner.name === name;
    const suffix = owner.name.startsWith(`${name}-`) ? owner.name.slice(name.length + 1) : '';
    if (workload.kind === 'CronJob') return owner.kind === 'Job' && /^\d{8,}$/.test(suffix);
    const hash = metadata.labels?.['pod-template-hash'];
    return workload.kind === 'Deployment' && owner.kind === 'ReplicaSet' && suffix === hash;
  });
}

/** The pods that `names` mean, or all if there is no name, that pass the filter. Fails for a name that means none. */
export function selectPods(names: string[], options: PodFilterOptions, views: PodView[]): PodView[] {
  if (names.length === 0) return views.filter(createPodFilter([], options));
  const chosen = names.flatMap((name) => {
    const wanted = parsePodName(name, options.namespace);
    const view = selectPod(wanted, views);
    return isOwnedBy(wanted, view.pod) ? findOwned(wanted, views) : view;
  });
  return [...new Set(chosen)].filter(createPodFilter([], { selector: options.selector }));
}

/** Like {@link selectPods}, for pods that may be yet to come. */
export function createPodFilter(names: string[], options: PodFilterOptions): (view: PodView) => boolean {
  const wanted = names.map((name) => parsePodName(name, options.namespace));
  const requirements = options.selector?.split(',').map(parseRequirement) ?? [];
  return ({ pod }) => {
    const { namespace, name, labels = {} } = pod.metadata;
    const isIn = (asked: string | undefined): boolean => namespace === (asked ?? namespace);
    const isNamed = wanted.some((each) => (each.name === name && isIn(each.namespace)) || isOwnedBy(each, pod));
    return (wanted.length > 0 ? isNamed : isIn(options.namespace)) && requirements.every((holds) => holds(labels));
  };
}

function parseRequirement(text: string): (labels: Record<string, string>) => boolean {
  const [, not, key, operator, value] = /^\s*(!)?([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*))?\s*$/.exec(text) ?? [];
  if (!key || (not && operator)) {
    throw new UsageError(`"${text}" is not a label selector; write KEY=VALUE, KEY!=VALUE, KEY or !KEY`);
  }
  if (!operator) return (labels) => Object.hasOwn(labels, key) !== Boolean(not);
  return (labels) => (labels[key] === value) !== (operator === '!=');
}

/** Like {@link findPod}, but fails if there is none. */
export function selectPod(wanted: PodName, views: PodView[]): PodView {
  const view = findPod(wanted, views);
  if (!view) throw createNoSuchPodError(wanted, views);
  return view;
}

export function createNoSuchPodError({ namespace, name }: PodName, views: PodView[]): UserError {
  const names = views.map(({ pod: { metadata } }) => (namespace ? `${metadata.namespace}/` : '') + metadata.name);
  const others = names.length > 0 ? `it has ${listSome(names)}` : 'it has none';
  return new UserError(`this node has no pod ${namespace ? `${namespace}/` : ''}${name}; ${others}`);
}

/** The one named, or else the pod's default, as kubectl chooses it. */
export function selectContainer({ pod: { metadata, spec } }: PodView, named: string | undefined): string {
  const names = allContainers(spec).map(({ name }) => name);
  const preferred = metadata.annotations?.['kubectl.kubernetes.io/default-container'];
  const fallback = preferred && names.includes(preferred) ? preferred : spec.containers[0]?.name;
  return selectContainerName(metadata.name, names, named, fallback);
}

export function selectContainerName(
  pod: string,
  containers: string[],
  named: string | undefined,
  fallback = containers[0],
): string {
  const chosen = named ?? fallback ?? '';
  if (!containers.includes(chosen))
    throw new UserError(`pod ${pod} has no container ${chosen}; it has ${listSome(containers)}`);
  if (named === undefined && containers.length > 1) {
    process.stderr.write(
      `${printable(`Using container ${chosen} of ${listSome(containers)}; choose another with -c.`)}\n`,
    );
  }
  return chosen;
}

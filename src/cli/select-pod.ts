// Finding the pod and the container that a command line means.
import type { Command } from 'commander';
import { UserError } from '../errors/errors.js';
import { printable } from '../log/printable.js';
import { allContainers, hasFinished } from '../pod-api/pod.js';
import type { PodView } from '../pod-api/runner.js';

const MAX_NAMES_SHOWN = 8;

export interface PodName {
  namespace?: string;
  name: string;
}

/** Adds the argument `<pod>`, and `-n`. */
export function withPod(command: Command): Command {
  return command
    .argument('<pod>', 'NAME, or NAMESPACE/NAME')
    .option('-n, --namespace <name>', "the pod's namespace; needed only if its name is not unique");
}

/** Also takes kubectl's `pod/NAME`. */
export function podNameIn(text: string, namespace?: string): PodName {
  const [name = '', prefix] = text
    .replace(/^pods?\/(?=.)/, '')
    .split(/\/(.*)/, 2)
    .reverse();
  return { name, namespace: prefix ?? namespace };
}

/** Those of `candidates` that have this name. Fails if they are in several namespaces. */
export function withName<T>(wanted: PodName, candidates: T[], nameOf: (candidate: T) => Required<PodName>): T[] {
  const found = candidates.filter((candidate) => {
    const { namespace, name } = nameOf(candidate);
    return name === wanted.name && namespace === (wanted.namespace ?? namespace);
  });
  const namespaces = new Set(found.map((candidate) => nameOf(candidate).namespace));
  if (namespaces.size <= 1) return found;
  throw new UserError(`there is a pod ${wanted.name} in each of ${some([...namespaces])}; choose one with -n`);
}

/** Of several with one name, the newest that is still at work. */
export function findPod(wanted: PodName, views: PodView[]): PodView | undefined {
  const isAtWork = ({ pod, status, dropped }: PodView): boolean =>
    !(dropped || pod.metadata.deletionTimestamp || hasFinished(status));
  const found = withName(wanted, views, ({ pod }) => pod.metadata);
  return found.findLast(isAtWork) ?? found.at(-1);
}

/** Like {@link findPod}, but fails if there is none. */
export function selectPod(wanted: PodName, views: PodView[]): PodView {
  const view = findPod(wanted, views);
  if (!view) throw noSuchPod(wanted, views);
  return view;
}

export function noSuchPod({ namespace, name }: PodName, views: PodView[]): UserError {
  const names = views.map(({ pod: { metadata } }) => (namespace ? `${metadata.namespace}/` : '') + metadata.name);
  const others = names.length > 0 ? `it has ${some(names)}` : 'it has none';
  return new UserError(`this node has no pod ${namespace ? `${namespace}/` : ''}${name}; ${others}`);
}

/** The one named, or else the pod's default, as kubectl chooses it. */
export function selectContainer({ pod: { metadata, spec } }: PodView, named: string | undefined): string {
  const names = allContainers(spec).map(({ name }) => name);
  const preferred = metadata.annotations?.['kubectl.kubernetes.io/default-container'];
  const fallback = preferred && names.includes(preferred) ? preferred : spec.containers[0]?.name;
  return selectAmong(metadata.name, names, named, fallback);
}

export function selectAmong(
  pod: string,
  containers: string[],
  named: string | undefined,
  fallback = containers[0],
): string {
  const chosen = named ?? fallback ?? '';
  if (!containers.includes(chosen))
    throw new UserError(`pod ${pod} has no container ${chosen}; it has ${some(containers)}`);
  if (named === undefined && containers.length > 1) {
    process.stderr.write(`${printable(`Using container ${chosen} of ${some(containers)}; choose another with -c.`)}\n`);
  }
  return chosen;
}

function some(names: string[]): string {
  const more = names.length - MAX_NAMES_SHOWN;
  return names.slice(0, MAX_NAMES_SHOWN).join(', ') + (more > 0 ? ` and ${more} more` : '');
}

// The API server's defaults and rules that span several fields of a pod.
import { findClosestMatch } from '../../../errors/spelling.js';
import { parseQuantity } from '../../../kube/quantity.js';
import type { Container, PodSpec } from '../../../kube/types.js';
import type { FieldPath } from '../../../kube/yaml.js';
import { findPastedCharacter } from '../../../kube/yaml-characters.js';
import { allContainers, isSidecar } from '../../../pod-api/pod.js';

const RESOURCES = ['cpu', 'memory', 'ephemeral-storage'];

export interface Violation {
  path: FieldPath;
  message: string;
}

export function* within(outer: FieldPath, violations: Iterable<Violation>): Generator<Violation> {
  for (const { path, message } of violations) yield { path: [...outer, ...path], message };
}

export function completeDefaults(spec: PodSpec): void {
  for (const { image } of spec.volumes ?? []) if (image) image.pullPolicy ??= getDefaultPullPolicy(image.reference);
  for (const container of allContainers(spec)) {
    container.imagePullPolicy ??= getDefaultPullPolicy(container.image);
    const { resources, ports = [] } = container;
    if (resources?.limits) resources.requests = { ...resources.limits, ...resources.requests };
    if (spec.hostNetwork) for (const port of ports) port.hostPort ||= port.containerPort;
  }
}

/** Paths start at the spec. `claimed` names the volumes that a StatefulSet adds. */
export function* validatePodSpec(spec: PodSpec, claimed: string[] = []): Generator<Violation> {
  const volumes = new Set<string>();
  for (const [index, { name }] of (spec.volumes ?? []).entries()) {
    if (!addNew(volumes, name))
      yield { path: ['volumes', index, 'name'], message: 'is the name of another volume too' };
  }
  for (const name of claimed) volumes.add(name);
  const names = new Set<string>();
  for (const list of ['initContainers', 'containers'] as const) {
    for (const [index, container] of (spec[list] ?? []).entries()) {
      const inside = [...validateContainer(container, volumes)];
      if (!addNew(names, container.name))
        inside.push({ path: ['name'], message: 'is the name of another container too' });
      if (list === 'initContainers' && !isSidecar(container)) inside.push(...validateSidecarFields(container));
      yield* within([list, index], inside);
    }
  }
  if (spec.hostPID && spec.shareProcessNamespace) {
    yield { path: ['shareProcessNamespace'], message: 'cannot be used with hostPID' };
  }
  if (spec.dnsPolicy === 'None' && !spec.dnsConfig?.nameservers?.length) {
    yield { path: ['dnsPolicy'], message: 'is None, which needs dnsConfig.nameservers' };
  }
}

function* validateContainer(container: Container, volumes: Set<string>): Generator<Violation> {
  const mountPaths = new Set<string>();
  for (const [index, { name, mountPath, subPath, subPathExpr }] of (container.volumeMounts ?? []).entries()) {
    const at = (field: string): FieldPath => ['volumeMounts', index, field];
    if (!volumes.has(name)) yield { path: at('name'), message: `names "${name}", which is not in spec.volumes` };
    if (!addNew(mountPaths, mountPath)) yield { path: at('mountPath'), message: 'is the path of another mount too' };
    if (subPath && subPathExpr) yield { path: at('subPathExpr'), message: 'cannot be used with subPath' };
  }
  if (findPastedCharacter(container.command?.[0] ?? '')) yield { path: ['command', 0], message: 'is no program' };
  yield* validateResources(container);
  const { limits = {}, requests = {} } = container.resources ?? {};
  for (const [resource, limit] of Object.entries(limits)) {
    if (parseQuantity(requests[resource] ?? 0) > parseQuantity(limit)) {
      yield { path: ['resources', 'requests', resource], message: `must not exceed its limit of ${limit}` };
    }
  }
  for (const probe of ['livenessProbe', 'startupProbe'] as const) {
    if (Number(container[probe]?.successThreshold) > 1)
      yield { path: [probe, 'successThreshold'], message: 'must be 1' };
  }
  if (container.securityContext?.privileged && container.securityContext.allowPrivilegeEscalation === false) {
    yield { path: ['securityContext', 'allowPrivilegeEscalation'], message: 'cannot be false when privileged' };
  }
}

function* validateResources({ resources = {} }: Container): Generator<Violation> {
  for (const list of ['limits', 'requests'] as const) {
    for (const [name, amount] of Object.entries(resources[list] ?? {})) {
      const path = ['resources', list, name];
      if (!RESOURCES.includes(name) && !/^hugepages-|\//.test(name)) {
        const meant = findClosestMatch(name, RESOURCES);
        const remedy = meant ? `did you mean ${meant}?` : `use ${RESOURCES.join(', ')} or a device's DOMAIN/NAME`;
        yield { path, message: `is not a known resource; ${remedy}` };
      }
      const slip = list === 'limits' ? findUnitSlip(name, amount) : undefined;
      if (slip) yield { path, message: slip };
    }
  }
}

/** Values that the API server accepts, but that are almost certainly mistakes. Paths start at the spec. */
export function* findLikelyMistakes(spec: PodSpec): Generator<Violation> {
  for (const list of ['initContainers', 'containers'] as const) {
    for (const [index, { resources, command = [], args = [], env = [] }] of (spec[list] ?? []).entries()) {
      for (const [name, amount] of Object.entries(resources?.requests ?? {})) {
        const message = findUnitSlip(name, amount);
        if (message) yield { path: [list, index, 'resources', 'requests', name], message };
      }
      for (const [field, words] of Object.entries({ command, args, env: env.map(({ value = '' }) => value) })) {
        for (const [place, word] of words.entries()) {
          const character = findPastedCharacter(word);
          if (character)
            yield {
              path: [list, index, field, place],
              message: `holds ${character.name}, which the program gets as it is`,
            };
        }
      }
    }
  }
}

/** A larger number of thousandths is how the API server writes a size such as 1.2Gi. */
function findUnitSlip(resource: string, amount: string | number): string | undefined {
  const [, number] = /^([1-9]\d{0,5})m$/.exec(String(amount)) ?? [];
  if (!number || !(resource === 'memory' || resource === 'ephemeral-storage')) return undefined;
  return `is ${number}m, which means ${Number(number) / 1000} bytes; did you mean ${number}Mi?`;
}

function validateSidecarFields(container: Container): Violation[] {
  return (['lifecycle', 'livenessProbe', 'readinessProbe', 'startupProbe'] as const)
    .filter((field) => container[field])
    .map((field) => ({ path: [field], message: 'needs restartPolicy: Always in an init container' }));
}

function getDefaultPullPolicy(image = ''): 'Always' | 'IfNotPresent' {
  const [name = '', digest] = image.split('@');
  const tag = /:([^/]*)$/.exec(name)?.[1];
  return tag === 'latest' || (tag === undefined && digest === undefined) ? 'Always' : 'IfNotPresent';
}

function addNew(set: Set<string>, value: string): boolean {
  return !set.has(value) && Boolean(set.add(value));
}

import type { Pod } from '../kube/types.js';
import { PodRefusal } from '../pod-api/plugin.js';
import { allContainers } from '../pod-api/pod.js';

const PLAIN_NAME = /^[a-z\d][\w.-]{0,252}$/i;

/** These names become file names. An honest API server has checked them, but it may be another party's. */
export function checkNames({ metadata, spec }: Pod): void {
  checkName('metadata.uid', metadata.uid);
  checkName('metadata.namespace', metadata.namespace);
  checkName('metadata.name', metadata.name);
  checkDistinctNames('container', allContainers(spec));
  checkDistinctNames('volume', spec.volumes ?? []);
}

function checkDistinctNames(kind: string, items: { name: string }[]): void {
  const seen = new Set<string>();
  for (const { name } of items) {
    checkName(`${kind} name`, name);
    if (seen.has(name)) throw new PodRefusal('InvalidSpec', `two ${kind}s are named "${name}"; rename one`);
    seen.add(name);
  }
}

export function isPlainName(name: unknown): boolean {
  return typeof name === 'string' && PLAIN_NAME.test(name);
}

function checkName(field: string, name: unknown): void {
  if (isPlainName(name)) return;
  throw new PodRefusal('InvalidSpec', `${field} ${JSON.stringify(name)} is not valid; use letters, digits and dashes`);
}

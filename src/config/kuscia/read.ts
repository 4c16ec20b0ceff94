import { dirname } from 'node:path';
import { UserError } from '../../errors/errors.js';
import { valueAt } from '../../kube/plain-data.js';
import { type FieldPath, fieldName, type YamlDocument } from '../../kube/yaml.js';
import type { DomainSettings } from '../../kuscia/settings.js';
import { getDefaultDomainRoot } from '../default-root.js';
import { InvalidValueError, inside, type Place, path } from '../kinds.js';
import { forward } from '../sections/forward.js';
import { type Layer, sections } from '../sections.js';
import { readLayer } from '../setting.js';
import { buildDomainSettings } from './domain.js';
import { format, type KusciaFile } from './format.js';
import { buildLayer } from './layer.js';
import { readLeniently } from './lenient.js';

export interface KusciaSource {
  file: string;
  /** The document with numbers and booleans read as such, and with every scalar as it is spelled. */
  typed: YamlDocument;
  spelled: YamlDocument;
  /** What flags and variables say, the strongest first. */
  given: Layer[];
  env: NodeJS.ProcessEnv;
}

/** Reads a kuscia.yaml. Its `skiff:` section holds any of Skiff's own settings, and wins over the rest. */
export function readKusciaFile(source: KusciaSource): { layers: Layer[]; domain: DomainSettings } {
  const { file, typed, spelled, env } = source;
  const warnings: string[] = [];
  const describe = (at: FieldPath, message: string): string => `${typed.locate(at)}: ${fieldName(at)} ${message}`;
  const warn = (at: FieldPath, message: string): void => void warnings.push(describe(at, message));
  try {
    const root = findKusciaRoot(source);
    const top = { path: [], folder: root };
    const own = readLayer(sections, valueAt(typed.value, ['skiff']) ?? {}, inside(top, 'skiff'));
    const kuscia = readLeniently(format, spelled.value, top, warn);
    const given = [...source.given, own];
    const domain = { ...buildDomainSettings(kuscia, { file, root, env, given, warn }), warnings };
    const mapped = buildLayer(kuscia, domain, root, given);
    check(kuscia, domain, [...given, mapped], top);
    return { layers: [{ rootDir: root, forward: { affinity: readAffinity(typed, top) } }, own, mapped], domain };
  } catch (error) {
    if (!(error instanceof InvalidValueError)) throw error;
    // A key that is missing has often been misspelled.
    throw new UserError([describe(error.path, error.message), ...warnings].join('\n'));
  }
}

function findKusciaRoot({ file, spelled, given, env }: KusciaSource): string {
  const written = [['skiff', 'rootDir'], ['agent', 'rootDir'], ['rootDir']].find((at) => valueAt(spelled.value, at));
  return (
    given.find((layer) => layer.rootDir)?.rootDir ??
    (written && path.read(valueAt(spelled.value, written), { path: written, folder: dirname(file) })) ??
    getDefaultDomainRoot(env)
  );
}

/** It goes to an API server, so its numbers must stay numbers. */
function readAffinity(typed: YamlDocument, top: Place): object | undefined {
  const at = ['agent', 'provider', 'k8s', 'affinitiesToAdd'];
  const value = valueAt(typed.value, at);
  return value ? forward.affinity.kind.read(value, { ...top, path: at }) : undefined;
}

function check({ mode, domainID }: KusciaFile, { capacity }: DomainSettings, layers: Layer[], top: Place): void {
  if (mode === 'master') {
    throw new InvalidValueError(
      inside(top, 'mode'),
      "is master, which runs no tasks; use a lite or autonomy domain's file",
    );
  }
  if (layers.some(({ cluster }) => (cluster?.namespace ?? domainID) !== domainID)) {
    throw new InvalidValueError(
      inside(top, 'domainID'),
      "is the only namespace that a domain's node serves; leave out --namespace",
    );
  }
  const missing = (['cpu', 'memory', 'storage'] as const).filter((name) => capacity[name] === undefined);
  if (layers.at(-1)?.runtime?.kind === 'kubernetes' && missing.length > 0) {
    throw new InvalidValueError(
      inside(top, 'capacity'),
      `needs ${missing.join(', ')}: under runk they cannot be measured`,
    );
  }
}

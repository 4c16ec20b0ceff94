// kubelet's command line and files, as unchecked values under the names of their fields.
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { errorMessage, UsageError } from '../../errors/errors.js';
import { findClosestMatch } from '../../errors/spelling.js';
import { isMapping, type Mapping } from '../../kube/plain-data.js';
import { parseYamlApart } from '../../kube/yaml-apart.js';
import { FIELDS } from './fields.js';

export interface RawValue {
  value: unknown;
  /** For messages: the flag, or the file and the field. */
  origin: string;
  /** What a relative path starts from. */
  folder: string;
}

const API_VERSION = 'kubelet.config.k8s.io/v1beta1';

const FLAGS = new Map(
  [...FIELDS].flatMap(([name, field]) => {
    const flag = name.startsWith('--') ? name : field.flag && `--${field.flag}`;
    return flag ? [[flag, { name, ...field }] as const] : [];
  }),
);

/** Reads flags as Go's pflag does. */
export function parseFlags(args: readonly string[]): Map<string, RawValue> {
  const given = new Map<string, RawValue>();
  const rest = [...args];
  for (let word = rest.shift(); word !== undefined; word = rest.shift()) {
    const [, spelled, attached] =
      /^(--[^=]+)(?:=(.*))?$/s.exec(word.replace(/^-v=?(?=.)/, '--v=').replace(/^-v$/, '--v')) ?? [];
    if (!spelled) throw new UsageError(`${word} is not a flag, and kubelet takes no arguments; write --FLAG=VALUE`);
    const flag = spelled.replaceAll('_', '-');
    const field = FLAGS.get(flag);
    if (!field) {
      const meant = findClosestMatch(flag, [...FLAGS.keys()]);
      throw new UsageError(`${flag} is not a flag of kubelet; ${meant ? `did you mean ${meant}?` : 'remove it'}`);
    }
    const value = attached ?? (field.isSwitch ? 'true' : rest.shift());
    if (value === undefined) throw new UsageError(`${flag} needs a value`);
    const earlier = field.isList ? given.get(field.name)?.value : undefined;
    given.set(field.name, {
      value: typeof earlier === 'string' ? `${earlier},${value}` : value,
      origin: flag,
      folder: '.',
    });
  }
  return given;
}

/** Reads the file, and lays each drop-in over it as a JSON merge patch. Names that are no field are kept. */
export async function readFiles(file: string | undefined, dropIns: string | undefined): Promise<Map<string, RawValue>> {
  const given = new Map<string, RawValue>();
  for (const path of [...(file ? [file] : []), ...(dropIns ? listDropIns(dropIns) : [])]) {
    const { apiVersion: _apiVersion, kind: _kind, ...fields } = await readDocument(path);
    for (const [name, value] of flatten(fields)) {
      for (const inner of given.keys()) if (inner.startsWith(`${name}.`)) given.delete(inner);
      const earlier = given.get(name)?.value;
      const merged = isMapping(value)
        ? Object.fromEntries(
            Object.entries({ ...(isMapping(earlier) && earlier), ...value }).filter(([, it]) => it !== null),
          )
        : value;
      if (merged === null) given.delete(name);
      else given.set(name, { value: merged, origin: `${path}: ${name}`, folder: dirname(path) });
    }
  }
  return given;
}

function listDropIns(folder: string): string[] {
  if (!existsSync(folder))
    throw new UsageError(`--config-dir ${folder} does not exist; make it, or leave the flag out`);
  return readdirSync(folder)
    .sort()
    .map((name) => join(folder, name))
    .flatMap((path) => {
      if (statSync(path, { throwIfNoEntry: false })?.isDirectory()) return listDropIns(path);
      return path.endsWith('.conf') ? path : [];
    });
}

async function readDocument(path: string): Promise<Mapping> {
  let content: Buffer;
  try {
    content = readFileSync(path);
  } catch (cause) {
    // Not a UsageError: the service must be restarted until kubeadm has written the file.
    throw new Error(`cannot read kubelet's configuration: ${errorMessage(cause)}`, { cause });
  }
  const [document] = await parseYamlApart(content, path);
  if (isMapping(document) && document.kind === 'KubeletConfiguration' && document.apiVersion === API_VERSION) {
    return document;
  }
  throw new UsageError(`${path} must start with "apiVersion: ${API_VERSION}" and "kind: KubeletConfiguration"`);
}

function flatten(mapping: Mapping, prefix = ''): [string, unknown][] {
  return Object.entries(mapping).flatMap(([key, value]): [string, unknown][] => {
    const name = prefix + key;
    const isSection = isMapping(value) && [...FIELDS.keys()].some((field) => field.startsWith(`${name}.`));
    return isSection ? flatten(value, `${name}.`) : [[name, value]];
  });
}

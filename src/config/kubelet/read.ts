import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';
import { hostname, networkInterfaces } from 'node:os';
import { findSysctlNamespace, sysctlName } from '../../admission/sysctls.js';
import { UsageError } from '../../errors/errors.js';
import { findClosestMatch } from '../../errors/spelling.js';
import { isMapping } from '../../kube/plain-data.js';
import { InvalidValueError } from '../kinds.js';
import type { Layer } from '../sections.js';
import { FIELDS, type KubeletValues, type UnhonouredField } from './fields.js';
import { buildLayer, PRESSURE_SIGNALS } from './layer.js';
import { buildKubeletSettings, type KubeletSettings } from './settings.js';
import { parseFlags, type RawValue, readFiles } from './sources.js';

/**
 * Translates kubelet's flags, and the files that they name. Fails with a {@link UsageError} for a wrong value, and for
 * a guard or limit that Skiff cannot honour.
 */
export async function readKubeletSettings(
  args: readonly string[],
): Promise<{ layer: Layer; kubelet: KubeletSettings }> {
  const flags = parseFlags(args);
  const fromFlags = readValues(flags);
  const files = await readFiles(fromFlags['--config'], fromFlags['--config-dir']);
  const given = new Map([...files, ...flags]);
  // The one field whose flag adds to the files' value instead of replacing it.
  const featureGates = { ...readValues(files, ['featureGates']).featureGates, ...fromFlags.featureGates };
  const values = { ...readValues(given), featureGates };

  const refusals = listRefusals(given, values);
  if (refusals.length > 0) throw new UsageError(refusals.join('\n'));
  const name = values['--hostname-override'] ?? hostname().toLowerCase();
  return {
    layer: buildLayer(values, await findNodeIps(name, values['--node-ip'] ?? [])),
    kubelet: buildKubeletSettings(values, listWarnings(given, values)),
  };
}

function readValues(given: Map<string, RawValue>, names: Iterable<string> = given.keys()): KubeletValues {
  const values: Record<string, unknown> = {};
  for (const name of names) {
    const [field, entry] = [FIELDS.get(name), given.get(name)];
    if (!entry || !field || !('kind' in field)) continue;
    // Go writes this into a file for a duration that was never set. As a flag it means zero.
    if (entry.value === '0s' && !entry.origin.startsWith('--')) continue;
    // Empty text is unset too, but an empty list or resolvConf means none.
    if (entry.value === '' && !field.isList && name !== 'resolvConf') continue;
    try {
      values[name] = field.kind.read(entry.value, { path: [], folder: entry.folder });
    } catch (error) {
      if (!(error instanceof InvalidValueError)) throw error;
      throw new UsageError(`${entry.origin}${error.path.map((step) => `[${step}]`).join('')} ${error.message}`);
    }
  }
  return values;
}

/** The fields that are not honoured, and whose values ask for something. */
function listUnhonoured(given: Map<string, RawValue>): (RawValue & UnhonouredField & { name: string })[] {
  return [...given].flatMap(([name, entry]) => {
    const field = FIELDS.get(name);
    if (!field || 'kind' in field) return [];
    const { value } = entry;
    const isHarmless = field.harmless
      ? ['', '0s', ...field.harmless].includes(String(value).toLowerCase())
      : isZero(value);
    const refusal = field.tolerated?.includes(String(value).toLowerCase()) ? undefined : field.refusal;
    return isHarmless ? [] : { ...entry, ...field, refusal, name };
  });
}

function isZero(value: unknown): boolean {
  if (isMapping(value) || Array.isArray(value)) return Object.values(value).every(isZero);
  return value === null || /^(?:0s?|false)?$/i.test(String(value as string));
}

function listRefusals(given: Map<string, RawValue>, values: KubeletValues): string[] {
  const refused = listUnhonoured(given).filter(({ refusal }) => refusal);
  const reasons = refused.map(({ origin, refusal }) => `${origin} cannot be honoured: ${refusal}`);
  if (values.enforceNodeAllocatable?.some((what) => what !== 'pods' && what !== 'none')) {
    reasons.push(`${given.get('enforceNodeAllocatable')?.origin} cannot be honoured: Skiff limits only pods`);
  }
  for (const name of Object.keys(values.defaultPodSysctls ?? {})) {
    if (findSysctlNamespace(sysctlName(name))) continue;
    const { origin } = given.get('defaultPodSysctls') ?? {};
    reasons.push(
      `${origin}[${name}] cannot be honoured: Skiff sets only sysctls of a pod's network and IPC namespaces`,
    );
  }
  return reasons.map((reason) => `${reason}; remove the setting, or keep kubelet on this node`);
}

function listWarnings(given: Map<string, RawValue>, values: KubeletValues): string[] {
  const unmet = listUnhonoured(given);
  const warnings = [...given.keys()]
    .filter((name) => !FIELDS.has(name))
    .map((name) => {
      const meant = findClosestMatch(name, [...FIELDS.keys()]);
      return `${given.get(name)?.origin} is unknown, and has no effect${meant ? `; did you mean ${meant}?` : ''}`;
    });
  const spell = ({ origin, name }: RawValue & { name: string }): string => (origin.startsWith('--') ? origin : name);
  const note = (names: string[], instead?: string): void => {
    const verb = names.length > 1 ? 'have' : 'has';
    if (names.length > 0) warnings.push(`${names.join(', ')} ${verb} no effect${instead ? `: ${instead}` : ''}`);
  };
  for (const reason of new Set(unmet.map(({ instead }) => instead))) {
    note(unmet.filter(({ instead }) => instead === reason).map(spell), reason);
  }
  const gates = Object.keys(values.featureGates ?? {}).filter((gate) => gate !== 'RotateKubeletServerCertificate');
  note(gates.map((gate) => `featureGates.${gate}`));
  const signals = Object.keys(values.evictionHard ?? {}).filter((it) => !Object.values(PRESSURE_SIGNALS).includes(it));
  note(
    signals.map((signal) => `evictionHard.${signal}`),
    'pods are evicted for memory and for the disk of --root-dir, and images are collected by imageGCHighThresholdPercent',
  );
  if (values.enableServer !== false && !values['authentication.x509.clientCAFile']) {
    warnings.push(
      'the kubelet API (logs, exec, metrics) is off, since it serves no anonymous caller; set clientCAFile',
    );
  }
  return warnings;
}

/**
 * As kubelet chooses: the given addresses, else the one of this machine that the node's name resolves to. None leaves
 * it to the default route. `0.0.0.0` and `::` only say which family to prefer.
 */
async function findNodeIps(name: string, given: string[]): Promise<string[]> {
  const [first = '0.0.0.0'] = given;
  if (first !== '0.0.0.0' && first !== '::') return given;
  const own = Object.values(networkInterfaces())
    .flatMap((addresses) => addresses ?? [])
    .filter(({ internal, address }) => !internal && !/^(?:169\.254\.|fe80:)/.test(address))
    .map(({ address }) => address);
  const resolved = (await lookup(name, { all: true }).catch(() => [])).map(({ address }) => address);
  const candidates = [...resolved.filter((address) => own.includes(address)), ...(first === '::' ? own : [])];
  const chosen = candidates.find((address) => isIP(address) === isIP(first)) ?? candidates[0];
  return chosen ? [chosen] : [];
}

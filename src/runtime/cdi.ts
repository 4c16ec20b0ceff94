// The Container Device Interface, for runtimes that do not apply it themselves.
import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import * as v from 'valibot';
import { errorMessage } from '../errors/errors.js';
import { rethrowIfExhausted } from '../errors/exhaustion.js';
import { listIfPresent } from '../host/files.js';
import { parseYamlApart } from '../kube/yaml-apart.js';
import type { ContainerConfig, Mount } from './config.js';
import { RuntimeError } from './contract.js';

/** A device of a later folder takes the place of an earlier one's. */
const SPEC_FOLDERS = ['/etc/cdi', '/var/run/cdi'];

const listOf = <Item extends v.GenericSchema>(item: Item): v.NullishSchema<v.ArraySchema<Item, undefined>, []> =>
  v.nullish(v.array(item), []);
const absolutePath = v.pipe(v.string(), v.startsWith('/'));

const edits = v.nullish(
  v.object({
    env: listOf(v.pipe(v.string(), v.regex(/^[^=]+=/))),
    deviceNodes: listOf(
      v.object({ path: absolutePath, hostPath: v.nullish(v.string()), permissions: v.nullish(v.string()) }),
    ),
    mounts: listOf(
      v.object({
        hostPath: v.string(),
        containerPath: v.string(),
        type: v.nullish(v.string()),
        options: listOf(v.string()),
      }),
    ),
    additionalGids: listOf(v.pipe(v.number(), v.integer(), v.minValue(0))),
    hooks: listOf(v.unknown()),
    netDevices: listOf(v.unknown()),
    intelRdt: v.nullish(v.unknown()),
  }),
  {},
);

const spec = v.object({
  kind: v.string(),
  containerEdits: edits,
  devices: v.array(v.object({ name: v.string(), containerEdits: edits })),
});

type Edits = v.InferOutput<typeof edits>;
type Spec = v.InferOutput<typeof spec> & { file: string; folder: string };

/** Gives a container's configuration with its CDI devices turned into variables, mounts, device nodes and groups. */
export async function injectCdiDevices(
  { cdiDevices = [], ...config }: ContainerConfig,
  folders = SPEC_FOLDERS,
): Promise<ContainerConfig> {
  const { specs, faults } = await readSpecs(folders);
  // A file's own edits apply once, however many of its devices are named.
  const all = [...new Set(cdiDevices.flatMap((name) => findEdits(name, specs, faults)))];
  const env = all
    .flatMap((each) => each.env)
    .map((entry) => {
      const equals = entry.indexOf('=');
      return { name: entry.slice(0, equals), value: entry.slice(equals + 1) };
    });
  const devices = all
    .flatMap(({ deviceNodes }) => deviceNodes)
    .map(({ path, hostPath, permissions }) => ({
      hostPath: hostPath || path,
      containerPath: path,
      permissions: permissions || 'rwm',
    }));
  const mounts = all.flatMap((each) => each.mounts).map(toMount);
  const groups = all.flatMap(({ additionalGids }) => additionalGids).filter((gid) => gid !== 0);
  return {
    ...config,
    env: keepLast([...config.env, ...env], ({ name }) => name),
    devices: keepLast([...config.devices, ...devices], ({ containerPath }) => containerPath),
    mounts: keepLast([...config.mounts, ...mounts], ({ containerPath }) => containerPath),
    security: {
      ...config.security,
      supplementalGroups: [...new Set([...config.security.supplementalGroups, ...groups])],
    },
  };
}

/** A broken file costs only its own devices. */
async function readSpecs(folders: string[]): Promise<{ specs: Spec[]; faults: string[] }> {
  const specs: Spec[] = [];
  const faults: string[] = [];
  for (const folder of folders) {
    for (const name of listIfPresent(folder).filter((each) => /\.(json|yaml)$/.test(each))) {
      const file = join(folder, name);
      try {
        const parsed = v.safeParse(spec, (await parseYamlApart(readFileSync(file), file))[0]);
        if (parsed.success) specs.push({ ...parsed.output, file, folder });
        else faults.push(`${file} has no valid ${v.getDotPath(parsed.issues[0]) ?? 'specification'}`);
      } catch (error) {
        rethrowIfExhausted(error);
        faults.push(errorMessage(error));
      }
    }
  }
  return { specs, faults };
}

function findEdits(name: string, specs: Spec[], faults: string[]): Edits[] {
  const refuse = (cause: string): never => {
    throw new RuntimeError('Invalid', `the CDI device ${JSON.stringify(name)} ${cause}`);
  };
  const matches = specs.flatMap((each) =>
    each.devices.filter((device) => `${each.kind}=${device.name}` === name).map((device) => ({ ...each, device })),
  );
  const [found, rival] = matches.toReversed();
  if (!found) return refuse([`is in no file of ${SPEC_FOLDERS.join(' or ')}`, ...faults].join('; '));
  if (rival?.folder === found.folder) refuse(`is in both ${rival.file} and ${found.file}; remove one`);

  const all = [found.containerEdits, found.device.containerEdits];
  const unsupported = all.map(findUnsupported).find(Boolean);
  if (unsupported) refuse(`needs ${unsupported} (${found.file}); use containerd 1.7 or later, with enable_cdi`);
  return all;
}

function findUnsupported({ hooks, netDevices, intelRdt, mounts }: Edits): string | undefined {
  if (hooks.length > 0) return 'OCI hooks';
  if (netDevices.length > 0) return 'network devices';
  if (intelRdt) return 'Intel RDT';
  const other = mounts.find(
    ({ type, options }) => type && type !== 'bind' && !options.some((option) => /^r?bind$/.test(option)),
  );
  return other && `a mount of type ${other.type}`;
}

function toMount({ hostPath, containerPath, options }: Edits['mounts'][number]): Mount {
  return {
    hostPath,
    containerPath: resolve('/', containerPath),
    readOnly: options.includes('ro') || options.includes('rro'),
  };
}

function keepLast<T>(items: T[], getKey: (item: T) => string): T[] {
  return [...new Map(items.map((item) => [getKey(item), item])).values()];
}

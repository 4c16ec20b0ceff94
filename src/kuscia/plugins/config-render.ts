import { mkdirSync, statSync, writeFileSync } from 'node:fs';
import { basename, dirname, join, relative, resolve } from 'node:path';
import type { Pod, Volume } from '../../kube/types.js';
import {
  ConfigError,
  type ContainerDraft,
  type ForwardedDraft,
  type Plugin,
  type PluginContext,
} from '../../pod-api/plugin.js';
import { allContainers } from '../../pod-api/pod.js';
import type { PodObjects } from '../../pod-api/source.js';
import type { Mount } from '../../runtime/config.js';
import type { Identity } from '../identity.js';
import { ANNOTATION } from '../names.js';
import { Budget, type Spend } from '../template/budget.js';
import { createRenderer, listLeadingNames, MOST_DOUBTS } from '../template/render.js';
import { TemplateError } from '../template/syntax.js';
import { Fault, shorten, type Variables } from '../template/values.js';
import { readTemplates, writeEntries } from './template-files.js';
import { loadTemplateValues, SECRET_VARIABLES } from './template-values.js';

/** Takes a file's name, for messages, and its template. */
type Render = (file: string, template: Buffer) => Buffer;

/** Renders the templates in the volume that a pod's annotation names, and gives the pod the results in their place. */
export function configRender(identity: Identity): Plugin {
  // A pod is known by its view of the objects, which lasts as long as it does.
  const budgets = new WeakMap<PodObjects, Budget>();
  return {
    name: 'config-render',

    admit({ pod, objects }) {
      // Fetches the values while the pod's volumes are made. A failure shows when they are needed.
      const name = pod.metadata.annotations?.[ANNOTATION.templateValues];
      if (name) objects.configMap(name).catch(() => {});
    },

    async amendContainer(draft, context) {
      const budget = budgets.get(context.objects) ?? new Budget();
      budgets.set(context.objects, budget);
      await renderMounts(draft, context, identity, budget.open(draft.container.name)).catch(throwAsConfigError);
    },

    async amendForwardedPod(draft, context) {
      // Kuscia starts a relative path from the working folder, and the other cluster would start it from /.
      for (const { volumeMounts = [], workingDir = '' } of allContainers(draft.pod.spec))
        for (const mount of volumeMounts) mount.mountPath = resolve('/', workingDir, mount.mountPath);
      await renderConfigMap(draft, context, identity, new Budget().open('')).catch(throwAsConfigError);
    },
  };
}

async function renderMounts(
  draft: ContainerDraft,
  context: PluginContext,
  identity: Identity,
  spend: Spend,
): Promise<void> {
  const volume = findTemplateVolume(context.pod)?.name;
  const mounts = [...draft.mounts.entries()].filter(([, mount]) => volume !== undefined && mount.volume === volume);
  if (mounts.length === 0) return;
  // This removes the last results, whose share of the budget has been given back.
  const scratch = draft.scratchFolder();
  const sources = mounts.map(([at, mount]) => ({ at, mount, entries: readTemplates(mount, spend) }));
  const templates = sources.flatMap(({ entries }) => entries.flatMap(({ content }) => content ?? []));
  const render = await prepareRenderer(templates, draft.env, identity, context, spend);
  for (const { at, mount, entries } of sources) {
    for (const entry of entries) {
      entry.content &&= render(entry.path || mount.subPath || basename(mount.containerPath), entry.content);
    }
    // A folder of its own, closed to the machine's other users, since the results may hold secrets.
    const folder = join(scratch, `config-${at}`);
    mkdirSync(folder, { mode: 0o700 });
    const hostPath = join(folder, 'rendered');
    writeEntries(hostPath, entries);
    const rendered = { ...mount, hostPath, subPath: undefined };
    spend('steps', draft.mounts.length);
    makeMountPoints(rendered, draft.mounts);
    draft.mounts[at] = rendered;
  }
}

async function renderConfigMap(
  { pod: { spec }, configMaps }: ForwardedDraft,
  context: PluginContext,
  identity: Identity,
  spend: Spend,
): Promise<void> {
  const configMap = configMaps.get(findTemplateVolume(context.pod)?.configMap?.name ?? '');
  if (!configMap) return;
  const templates = Object.entries(configMap.data ?? {}).map(([file, text]) => [file, Buffer.from(text)] as const);
  spend('files', templates.length);
  // One copy serves all the containers, so the first to give a name wins.
  const env = spec.containers.flatMap((container) => container.env ?? []).reverse();
  const literals = env.map(({ name, value = '' }): [string, string] => [name, value]);
  const sources = templates.map(([, template]) => template);
  const render = await prepareRenderer(sources, literals, identity, context, spend);
  configMap.data = Object.fromEntries(templates.map(([file, template]) => [file, render(file, template).toString()]));
}

function throwAsConfigError(error: unknown): never {
  if (error instanceof TemplateError) throw new ConfigError(`cannot render ${error.message}`);
  throw error instanceof Fault ? new ConfigError(error.message) : error;
}

function findTemplateVolume({ metadata, spec }: Pod): Volume | undefined {
  const volume = spec.volumes?.find(({ name }) => name === metadata.annotations?.[ANNOTATION.templateVolume]);
  if (!volume || volume.configMap || volume.secret || volume.projected) return volume;
  // In a volume that a workload can write to, it could swap a template for a link to the domain's key.
  throw new ConfigError(
    `volume "${volume.name}" holds templates, so it must be a configMap, secret or projected volume`,
  );
}

async function prepareRenderer(
  templates: Buffer[],
  env: Iterable<[string, string]>,
  identity: Identity,
  context: PluginContext,
  spend: Spend,
): Promise<Render> {
  const values = await loadTemplateValues(env, templates.flatMap(listLeadingNames), identity, context, spend);
  const warn = (reason: string, message: string): void => context.record({ type: 'Warning', reason, message });
  let currentFile = '';
  let warnings = 0;
  const get: Variables['get'] = (name) => {
    if (name === SECRET_VARIABLES['domain-key'] && identity.keyData && values.get(name) === identity.keyData)
      warn('DomainKeyRead', `${shorten(currentFile)} reads ${name}, the domain's private key`);
    return values.get(name);
  };
  const render = createRenderer({ get, keys: () => values.keys() }, spend);
  return (file, template) => {
    currentFile = file;
    const { content, doubts } = render(file, template);
    for (const doubt of doubts) if (warnings++ < MOST_DOUBTS) warn('TemplateValueMissing', doubt);
    return content;
  };
}

/** A read-only folder must already hold the places of the mounts inside it, such as those of the certificates. */
function makeMountPoints(outer: Mount, mounts: Mount[]): void {
  for (const { containerPath, hostPath, subPath = '' } of mounts) {
    const inside = relative(outer.containerPath, containerPath);
    if (inside === '' || inside.split('/')[0] === '..') continue;
    const point = join(outer.hostPath, inside);
    const isFolder = statSync(join(hostPath, subPath)).isDirectory();
    mkdirSync(isFolder ? point : dirname(point), { recursive: true });
    if (!isFolder) writeFileSync(point, '', { flag: 'a' });
  }
}

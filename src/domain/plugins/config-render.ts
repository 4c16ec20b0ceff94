import { mkdirSync, statSync, writeFileSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import type { Pod, Volume } from '../../kube/types.js';
import { ConfigError, type Plugin, type PluginContext } from '../../pods/plugin.js';
import type { Mount } from '../../runtime/config.js';
import type { Identity } from '../identity.js';
import { ANNOTATION } from '../names.js';
import { leadingNames, renderTemplate } from '../template/render.js';
import { TemplateError } from '../template/syntax.js';
import { type Variables } from '../template/values.js';
import { readTemplates, writeEntries } from './template-files.js';
import { DOMAIN_KEY_VARIABLE, templateValues } from './template-values.js';

export interface ConfigRenderOptions {
  identity: Identity;
  /** Whether a template may read the domain's private key. */
  allowDomainKey: boolean;
}

/** Takes a file's name, for messages, and its template. */
type Render = (file: string, template: Buffer) => Buffer;

/** Renders the templates in the volume that a pod's annotation names, and gives the pod the results in their place. */
export function configRender(options: ConfigRenderOptions): Plugin {
  return {
    name: 'config-render',

    admit({ pod, objects }) {
      // Fetches the values while the pod's volumes are made. A failure shows when they are needed.
      const name = pod.metadata.annotations?.[ANNOTATION.templateValues];
      if (name) objects.configMap(name).catch(() => {});
    },

    async amendContainer(draft, context) {
      const volume = templateVolumeOf(context.pod)?.name;
      for (const [at, mount] of draft.mounts.entries()) {
        if (volume === undefined || mount.volume !== volume) continue;
        const entries = readTemplates(mount);
        const render = await rendererFor(
          entries.flatMap(({ content }) => content ?? []),
          draft.env,
          options,
          context,
        );
        for (const entry of entries) {
          entry.content &&= render(entry.path || mount.subPath || basename(mount.containerPath), entry.content);
        }
        // A folder of its own, closed to the machine's other users, since the results may hold secrets.
        const folder = join(draft.scratchFolder(), `config-${at}`);
        mkdirSync(folder, { mode: 0o700 });
        const hostPath = join(folder, 'rendered');
        writeEntries(hostPath, entries);
        const rendered = { ...mount, hostPath, subPath: undefined };
        makeMountPoints(rendered, draft.mounts);
        draft.mounts[at] = rendered;
      }
    },

    async amendForwardedPod({ pod: { spec }, configMaps }, context) {
      const configMap = configMaps.get(templateVolumeOf(context.pod)?.configMap?.name ?? '');
      if (!configMap) return;
      const templates = Object.entries(configMap.data ?? {}).map(([file, text]) => [file, Buffer.from(text)] as const);
      // One copy serves all the containers, so the first to give a name wins.
      const env = spec.containers.flatMap((container) => container.env ?? []).reverse();
      const literals = env.map(({ name, value = '' }): [string, string] => [name, value]);
      const render = await rendererFor(
        templates.map(([, template]) => template),
        literals,
        options,
        context,
      );
      configMap.data = Object.fromEntries(
        templates.map(([file, template]) => [file, render(file, template).toString()]),
      );
    },
  };
}

function templateVolumeOf({ metadata, spec }: Pod): Volume | undefined {
  const volume = spec.volumes?.find(({ name }) => name === metadata.annotations?.[ANNOTATION.templateVolume]);
  if (!volume || volume.configMap || volume.secret || volume.projected) return volume;
  // In a volume that a workload can write to, it could swap a template for a link to the domain's key.
  throw new ConfigError(
    `volume "${volume.name}" holds templates, so it must be a configMap, secret or projected volume`,
  );
}

async function rendererFor(
  templates: Buffer[],
  env: Iterable<[string, string]>,
  { identity, allowDomainKey }: ConfigRenderOptions,
  context: PluginContext,
): Promise<Render> {
  const values = await templateValues(env, templates.flatMap(leadingNames), identity, context);
  const warn = (reason: string, message: string): void => context.record({ type: 'Warning', reason, message });
  const spent = { steps: 0, bytes: 0 };
  return (file, template) => {
    const get: Variables['get'] = (name) => {
      if (name === DOMAIN_KEY_VARIABLE && identity.keyData && values.get(name) === identity.keyData) {
        const fact = `${file} reads ${name}, the domain's private key`;
        if (!allowDomainKey) throw new ConfigError(`${fact}, which this node forbids (config-render's allowDomainKey)`);
        warn('DomainKeyRead', `${fact}; to forbid that, set config-render's allowDomainKey to false`);
      }
      return values.get(name);
    };
    try {
      const { content, doubts } = renderTemplate(file, template, { get, keys: () => values.keys() }, spent);
      for (const doubt of doubts) warn('TemplateValueMissing', doubt);
      return content;
    } catch (error) {
      throw error instanceof TemplateError ? new ConfigError(`cannot render ${error.message}`) : error;
    }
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

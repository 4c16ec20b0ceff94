// The apps in a file: AppImages, or pods with the ConfigMaps and Secrets that they name.

import { createReadStream } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import type { Command } from 'commander';
import { findCause } from '../../errors/causes.js';
import { errorMessage, UserError } from '../../errors/errors.js';
import { createLayout } from '../../host/layout.js';
import { isMapping, type Mapping, valueAt } from '../../kube/plain-data.js';
import type { ConfigMap, Container, Pod, Secret } from '../../kube/types.js';
import { type FieldPath, MAX_YAML_BYTES, parseYaml } from '../../kube/yaml.js';
import { listAppImagePods } from '../../kuscia/app-image.js';
import { createTaskConventions } from '../../kuscia/tasks.js';
import type { ObjectReader } from '../../seal/approval/objects.js';
import { type Request, readRequest } from '../../seal/approval/request.js';
import { listPrivateFolders } from '../../seal/layout.js';
import type { ImageBackend } from '../image/backend.js';
import { findImage, resolvePullName } from '../image/names.js';
import { withImageBackend } from '../image/subcommand.js';
import type { SealedNode } from './node.js';

export interface FileApp {
  /** The object's. */
  name: string;
  /** Which of an AppImage's deploy templates it is. */
  template?: string;
  request: Request;
}

interface Item {
  value: Mapping;
  locate: (path: FieldPath) => string;
}

/** `-` is standard input. */
export async function readYamlFile(file: string): Promise<ReturnType<typeof parseYaml>> {
  const stream = file === '-' ? process.stdin : createReadStream(file, { end: MAX_YAML_BYTES });
  const content = await buffer(stream).catch((cause: unknown) => {
    throw new UserError(`cannot read ${file}: ${errorMessage(cause)}`, { cause });
  });
  return parseYaml(content, file === '-' ? 'standard input' : file);
}

/**
 * An app that stands in it several times is listed once. Images that are not on the node are pulled. There is a fault
 * for each app that lacks an image or an object.
 */
export async function readApps(
  file: string,
  command: Command,
  node: SealedNode,
): Promise<{ apps: FileApp[]; faults: string[] }> {
  const items = (await readYamlFile(file)).flatMap((document): Item[] => {
    const list = valueAt(document.value, ['items']);
    const found = Array.isArray(list)
      ? list.map((value, index) => ({ value, at: ['items', index] }))
      : [{ value: document.value, at: [] }];
    return found.flatMap(({ value, at }) =>
      isMapping(value) ? { value, locate: (path) => document.locate([...at, ...path]) } : [],
    );
  });
  const { domain } = node.config;
  const conventions = domain && createTaskConventions(domain);
  const limits = { gaps: {}, privateFolders: listPrivateFolders(createLayout(node.config.rootDir)) };
  const pods = items.flatMap((item) => listPods(item, node));
  if (pods.length === 0) throw new UserError(`${file} holds neither an AppImage nor a pod`);

  const apps = new Map<string, FileApp>();
  const faults = new Set<string>();
  await withImageBackend(command, async (backend) => {
    const resolveImage = ({ image = '' }: Container): Promise<string> => resolveImageId(backend, image, node);
    for (const { pod, template, configMap, place } of pods) {
      const objects = createReader(items, configMap);
      try {
        const { request } = await readRequest(pod, { objects, resolveImage, conventions, limits });
        if (!apps.has(request.fingerprint))
          apps.set(request.fingerprint, { name: pod.metadata.name, template, request });
      } catch (cause) {
        // Unlike a pod from an API server, this one may have text where a list belongs.
        if (cause instanceof TypeError)
          throw new UserError(
            `${place}: a field of ${pod.metadata.name} has the wrong type; "kubectl apply --dry-run=server" says which`,
            { cause },
          );
        const remedy = findCause(cause)?.code === 'missing-object' ? '; add it to the file' : '';
        faults.add(`${place}: ${pod.metadata.name}: ${errorMessage(cause)}${remedy}`);
      }
    }
  });
  return { apps: [...apps.values()], faults: [...faults] };
}

function listPods(
  { value, locate }: Item,
  { config }: SealedNode,
): { pod: Pod; place: string; template?: string; configMap?: ConfigMap }[] {
  const place = locate([]);
  if (value.kind === 'AppImage') {
    if (!config.domain)
      throw new UserError(`${place}: an AppImage is for a domain's node; name its kuscia.yaml with --config`);
    return listAppImagePods(value, config.domain.identity.domainId, locate).map((each) => ({ ...each, place }));
  }
  if (value.kind !== 'Pod') return [];
  const containers = valueAt(value, ['spec', 'containers']);
  if (!Array.isArray(containers) || !containers.every(isMapping))
    throw new UserError(`${locate(['spec'])}: the pod lists no containers`);
  const metadata = { name: 'pod', namespace: 'default', uid: '', ...(isMapping(value.metadata) && value.metadata) };
  return [{ pod: { ...value, metadata } as Pod, place }];
}

function createReader(items: Item[], templates: ConfigMap | undefined): ObjectReader {
  const find = (kind: string, name: string): Mapping | undefined =>
    items.findLast(({ value }) => value.kind === kind && valueAt(value, ['metadata', 'name']) === name)?.value;
  return {
    configMap: async (name) =>
      name === templates?.metadata.name ? templates : (find('ConfigMap', name) as ConfigMap | undefined),
    async secret(name) {
      const secret = find('Secret', name) as Secret | undefined;
      const encoded = Object.entries(secret?.stringData ?? {}).map(([key, text]) => [
        key,
        Buffer.from(text).toString('base64'),
      ]);
      return secret && { ...secret, data: { ...secret.data, ...Object.fromEntries(encoded) } };
    },
    claimedVolume: async () => undefined,
    runtimeHandler: async (name) => find('RuntimeClass', name)?.handler as string | undefined,
  };
}

async function resolveImageId(backend: ImageBackend, name: string, { config }: SealedNode): Promise<string> {
  // The other cluster pulls it, so the node knows it only by this name.
  if (config.runtime.kind === 'kubernetes') return name;
  try {
    return (await findImage(backend, name, config)).image.id;
  } catch (error) {
    if (!(error instanceof UserError) || (config.domain?.images.pull ?? 'any') !== 'any') throw error;
    return (await backend.pull(resolvePullName(name, config))).id;
  }
}

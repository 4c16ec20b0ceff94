import { chmodSync, mkdirSync, rmSync } from 'node:fs';
import { totalmem } from 'node:os';
import { join, resolve } from 'node:path';
import { pathWithin } from '../../host/beneath.js';
import type { Container, Pod } from '../../kube/types.js';
import { createExpander } from '../../pod-api/expand.js';
import type { CombinedHooks } from '../../pod-api/hooks.js';
import type { ContainerDraft, Plugin, PluginContext } from '../../pod-api/plugin.js';
import type { PodEvent, PodObjects } from '../../pod-api/source.js';
import type { Mount, SecurityConfig } from '../../runtime/config.js';
import { getPath } from '../volumes/host-path.js';
import type { MemoryArea } from '../volumes/memory-area.js';
import { makeMounts, makeNestedMountPoints, type NamedMount } from '../volumes/mounts.js';
import type { PodVolumes } from '../volumes/volumes.js';
import type { AmendedConfig, Launch } from './contract.js';
import { allocateDevices, type PluginDevices } from './devices.js';
import { resolveEnvironment, serviceVariables } from './environment.js';
import { hostsFileContent } from './hosts.js';
import { containerAnnotations, containerLabels } from './labels.js';
import { containerResources } from './limits.js';
import type { PodFiles } from './pod-files.js';
import { getPidNamespaceMode } from './sandbox.js';
import { generateSecurityConfig } from './security.js';
import type { SetupOptions } from './settings.js';

/** What lasts from one of a pod's containers to the next. */
export interface PodParts {
  options: SetupOptions;
  objects: PodObjects;
  record: (event: PodEvent) => void;
  hooks: Pick<CombinedHooks, 'listWithheldSecrets'>;
  files: PodFiles;
  volumes: PodVolumes;
  devices: PluginDevices;
  memory: MemoryArea;
}

const machineMemoryBytes = totalmem();

export async function generateContainerConfig(
  pod: Pod,
  container: Container,
  launch: Launch,
  parts: PodParts,
): Promise<AmendedConfig> {
  const { options, objects, record, volumes } = parts;
  const { attempt, image, podIPs } = launch;
  const node = options.node();
  const security = buildSecurity(pod, container, launch, options);

  const links = serviceVariables(pod, options.serviceLinks === false ? [] : await objects.services());
  const env = await resolveEnvironment(container, { pod, node, podIPs, objects, links });
  const granted = await parts.devices.prepare(pod, container);
  const inherited = granted ? new Map([...granted.env, ...links]) : links;
  const variable = (name: string): string | undefined => env.get(name) ?? inherited.get(name);
  await volumes.prepare(container, launch.copyImage);
  const mountBase = (options.mountsFromWorkingDir && container.workingDir) || '/';
  const mounts = makeMounts(container, volumes, variable, mountBase);
  const pluginMounts = await runPlugins(
    { container, image, podIPs, env, mounts },
    { pod, node, objects, record, withheldSecrets: parts.hooks.listWithheldSecrets() },
    options.plugins,
    parts.memory,
  );
  mounts.push(...listImplicitMounts(pod, container, launch, parts).filter((mount) => isFree(mount, mounts)));
  for (const mount of granted?.mounts ?? []) if (isFree(mount, mounts)) mounts.push(mount);
  makeNestedMountPoints(mounts, volumes);
  if (!launch.ownNetwork) reportUnmappedPorts(container, record);

  const expand = createExpander(variable);
  return {
    name: container.name,
    attempt,
    image: image.id,
    imageName: container.image ?? '',
    command: container.command?.map(expand) ?? [],
    args: container.args?.map(expand) ?? [],
    workingDir: container.workingDir ?? '',
    env: Array.from(new Map([...inherited, ...env]), ([name, value]) => ({ name, value })),
    mounts: mounts.map(({ volume: _volume, ...mount }) => mount),
    devices: [...allocateDevices(pod, container, options.devices, options.layout.pods), ...(granted?.devices ?? [])],
    cdiDevices: granted?.cdiDevices,
    labels: containerLabels(pod, container),
    annotations: { ...granted?.annotations, ...containerAnnotations(pod, container, attempt) },
    logPath: `${container.name}/${attempt}.log`,
    stdin: container.stdin ?? false,
    stdinOnce: container.stdinOnce ?? false,
    tty: container.tty ?? false,
    stopSignal: container.lifecycle?.stopSignal,
    pidNamespace: launch.targetId ? { target: launch.targetId } : getPidNamespaceMode(pod),
    init: options.init,
    resources: containerResources(pod, container, machineMemoryBytes),
    security,
    pluginMounts,
  };
}

function buildSecurity(pod: Pod, container: Container, launch: Launch, options: SetupOptions): SecurityConfig {
  const security = generateSecurityConfig(pod, container, launch.image, {
    seccompFolder: options.seccompFolder ?? join(options.layout.root, 'etc/seccomp'),
    defaultSeccomp: options.policy.allowUnconfined && !options.seccompDefault ? 'unconfined' : 'runtimeDefault',
  });
  // Every policy lets a container add a default capability back, so these are dropped even if it does.
  if (!launch.ownNetwork) security.capabilities.drop.push(...(options.dropOnNodeNetwork ?? []));
  return security;
}

/** What a container gets without asking. */
function listImplicitMounts(pod: Pod, container: Container, launch: Launch, { files, options }: PodParts): Mount[] {
  const hosts = files.hostsFile(hostsFileContent(pod, launch.podIPs, options.clusterDomain));
  const mounts = [...(options.sharedMounts ?? []), { hostPath: hosts, containerPath: '/etc/hosts', readOnly: false }];
  if (container.terminationMessagePath) {
    mounts.push({
      hostPath: files.terminationFile(container.name, launch.attempt),
      containerPath: resolve('/', container.terminationMessagePath),
      readOnly: false,
    });
  }
  return mounts;
}

function isFree({ containerPath }: Mount, taken: NamedMount[]): boolean {
  return !taken.some((mount) => mount.containerPath === containerPath);
}

/** On the node's network a program is reached at the port that it listens on, and at no other. */
function reportUnmappedPorts({ name, ports = [] }: Container, record: (event: PodEvent) => void): void {
  for (const { hostPort, containerPort } of ports) {
    if (!hostPort || hostPort === containerPort) continue;
    const message = `hostPort ${hostPort} is not mapped: pods here share the node's network, so use port ${containerPort}.`;
    record({ type: 'Warning', reason: 'NotEnforced', message, container: name });
  }
}

/**
 * Lets each plugin change the draft's variables and mounts. Each has a scratch folder of its own, empty at first.
 * Returns the mounts whose source they took from anywhere else.
 */
async function runPlugins(
  draft: Omit<ContainerDraft, 'scratchFolder'>,
  context: PluginContext,
  plugins: Plugin[],
  memory: MemoryArea,
): Promise<Mount[]> {
  if (!plugins.some((plugin) => plugin.amendContainer !== undefined)) return [];
  const identify = (mount: Mount): string => `${getPath(mount)}\0${mount.propagation}`;
  const before = new Set(draft.mounts.map(identify));
  const scratch = join(await memory.ensureFolder(context.pod.metadata.uid), 'scratch', draft.container.name);
  for (const plugin of plugins) {
    const folder = join(scratch, plugin.name);
    let isMade = false;
    const scratchFolder = (): string => {
      if (!isMade) {
        rmSync(folder, { recursive: true, force: true });
        mkdirSync(folder, { recursive: true, mode: 0o700 });
        chmodSync(folder, 0o755);
        isMade = true;
      }
      return folder;
    };
    await plugin.amendContainer?.({ ...draft, scratchFolder }, context);
  }
  return draft.mounts.filter(
    (mount) => !before.has(identify(mount)) && pathWithin(scratch, getPath(mount)) === undefined,
  );
}

import type { ContainerConfig, SandboxConfig } from '../../config.js';
import { type RunState, type RuntimeContainer, RuntimeError } from '../../contract.js';
import { fromNanoseconds, omitZeroFields, type Received, type Sent, toNanoseconds } from '../wire.js';
import {
  fromMount,
  fromPidNamespace,
  fromResources,
  refuseUnsupportedMount,
  refuseUserNamespace,
  toMount,
  toNamespaces,
  toResources,
} from './linux.js';
import { fromSecurity, toSecurity } from './security.js';

type State = Received<'Container'>['state'];

export const CONTAINER_STATES: Record<RunState['is'], State> = {
  created: 'CONTAINER_CREATED',
  running: 'CONTAINER_RUNNING',
  exited: 'CONTAINER_EXITED',
  unknown: 'CONTAINER_UNKNOWN',
};

/** In a list, `imageRef` is the image's ID: that is how kubelet learns which images are in use. */
export function toListedContainer(container: RuntimeContainer): Sent<'Container'> {
  return {
    id: container.id,
    podSandboxId: container.sandboxId,
    metadata: { name: container.name, attempt: container.attempt },
    state: CONTAINER_STATES[container.state.is],
    createdAt: toNanoseconds(container.createdAt),
    image: { image: container.imageId, userSpecifiedImage: container.imageName },
    imageRef: container.imageId,
    imageId: container.imageId,
    labels: container.labels,
    annotations: container.annotations,
  };
}

export function toContainerStatus(container: RuntimeContainer): Sent<'ContainerStatus'> {
  return {
    ...toListedContainer(container),
    ...toRunState(container.state),
    image: { image: container.imageName, userSpecifiedImage: container.imageName },
    imageRef: container.imageRef,
    logPath: container.logPath,
    mounts: container.mounts.map(toMount),
    resources: { linux: toResources(container.resources) },
  };
}

/** Only the list names a container's sandbox, and neither message its pod. With no `status` its state is unknown. */
export function fromContainer(
  listed: Received<'Container'>,
  status: Received<'ContainerStatus'> | undefined,
  podUid: string,
): RuntimeContainer {
  const image = (status ?? listed).image;
  return {
    id: listed.id,
    sandboxId: listed.podSandboxId,
    podUid,
    name: listed.metadata?.name ?? '',
    attempt: listed.metadata?.attempt ?? 0,
    imageName: image?.userSpecifiedImage || image?.image || '',
    imageId: listed.imageId || listed.imageRef,
    imageRef: (status ?? listed).imageRef,
    labels: listed.labels,
    annotations: listed.annotations,
    logPath: status?.logPath ?? '',
    mounts: status?.mounts.map(fromMount) ?? [],
    resources: fromResources(status?.resources?.linux),
    createdAt: fromNanoseconds(listed.createdAt),
    state: fromRunState(status),
  };
}

function toRunState(state: RunState): Sent<'ContainerStatus'> {
  if (state.is === 'running') return { startedAt: toNanoseconds(state.startedAt) };
  if (state.is !== 'exited') return {};
  const { startedAt, finishedAt, exitCode, reason, message } = state;
  return { startedAt: toNanoseconds(startedAt), finishedAt: toNanoseconds(finishedAt), exitCode, reason, message };
}

function fromRunState(status: Received<'ContainerStatus'> | undefined): RunState {
  switch (status?.state) {
    case 'CONTAINER_CREATED':
      return { is: 'created' };
    case 'CONTAINER_RUNNING':
      return { is: 'running', startedAt: fromNanoseconds(status.startedAt) };
    case 'CONTAINER_EXITED':
      return {
        is: 'exited',
        finishedAt: fromNanoseconds(status.finishedAt),
        exitCode: status.exitCode,
        reason: status.reason,
        ...omitZeroFields({ startedAt: fromNanoseconds(status.startedAt), message: status.message }),
      };
    default:
      return { is: 'unknown' };
  }
}

type Signal = Received<'ContainerConfig'>['stopSignal'];

export function toContainerConfig(config: ContainerConfig, sandbox: SandboxConfig): Sent<'ContainerConfig'> {
  return {
    metadata: { name: config.name, attempt: config.attempt },
    image: { image: config.image, userSpecifiedImage: config.imageName },
    ...unchanged(config),
    envs: config.env.map(({ name, value }) => ({ key: name, value })),
    mounts: config.mounts.map(toMount),
    cdiDevices: config.cdiDevices?.map((name) => ({ name })),
    stopSignal: config.stopSignal?.replace('+', 'PLUS').replace('-', 'MINUS') as Signal | undefined,
    linux: {
      resources: toResources(config.resources),
      securityContext: {
        ...toSecurity(config.security),
        namespaceOptions: toNamespaces(sandbox.namespaces, config.pidNamespace),
      },
    },
  };
}

export function fromContainerConfig(config: Received<'ContainerConfig'> | null): ContainerConfig {
  if (!config?.metadata?.name || !config.image?.image) {
    throw new RuntimeError('Invalid', "a container's config must have metadata with a name, and an image");
  }
  const security = config.linux?.securityContext;
  refuseUserNamespace(security?.namespaceOptions);
  config.mounts.forEach(refuseUnsupportedMount);
  return {
    ...config.metadata,
    image: config.image.image,
    imageName: config.image.userSpecifiedImage || config.image.image,
    ...unchanged(config),
    env: config.envs.map(({ key, value }) => ({ name: key, value })),
    mounts: config.mounts.map(fromMount),
    ...(config.cdiDevices.length > 0 && { cdiDevices: config.cdiDevices.map(({ name }) => name) }),
    ...omitZeroFields({ stopSignal: fromSignal(config.stopSignal) }),
    pidNamespace: fromPidNamespace(security?.namespaceOptions),
    resources: fromResources(config.linux?.resources),
    security: fromSecurity(security),
  };
}

type Unchanged = Pick<
  ContainerConfig,
  'command' | 'args' | 'workingDir' | 'devices' | 'labels' | 'annotations' | 'logPath' | 'stdin' | 'stdinOnce' | 'tty'
>;

/** The fields that have one name and shape on both sides. */
function unchanged(config: Unchanged): Unchanged {
  const { command, args, workingDir, devices, labels, annotations, logPath, stdin, stdinOnce, tty } = config;
  return { command, args, workingDir, devices, labels, annotations, logPath, stdin, stdinOnce, tty };
}

function fromSignal(signal: Signal): string | undefined {
  return signal === 'RUNTIME_DEFAULT' ? undefined : signal.replace('PLUS', '+').replace('MINUS', '-');
}

import type { ContainerConfig, SandboxConfig } from '../../config.js';
import { RuntimeError } from '../../contract.js';
import { omitZeroFields, type Received, type Sent } from '../wire.js';
import { fromMount, refuseUnsupportedMount, toMount } from './mounts.js';
import { fromPidNamespace, refuseUserNamespace, toNamespaces } from './namespaces.js';
import { fromResources, toResources } from './resources.js';
import { fromSecurity, toSecurity } from './security.js';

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

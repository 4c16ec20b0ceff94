import { randomUUID } from 'node:crypto';
import type { ContainerConfig, SandboxConfig, SecurityConfig } from '../../src/runtime/config.js';

export type ContainerChanges = Partial<Omit<ContainerConfig, 'security'>> & { security?: Partial<SecurityConfig> };

/** A new pod's sandbox, on the node's network. */
export function sandboxConfig(changes: Partial<SandboxConfig> = {}): SandboxConfig {
  return {
    pod: { name: 'pod', namespace: 'test', uid: randomUUID() },
    attempt: 0,
    hostname: '',
    logDirectory: '',
    portMappings: [],
    labels: {},
    annotations: {},
    namespaces: { network: 'node', ipc: 'pod', pid: 'container' },
    sysctls: {},
    privileged: false,
    ...changes,
  };
}

export function containerConfig(image: string, { security, ...changes }: ContainerChanges = {}): ContainerConfig {
  return {
    name: 'main',
    attempt: 0,
    image,
    imageName: image,
    command: [],
    args: [],
    workingDir: '',
    env: [],
    mounts: [],
    devices: [],
    labels: {},
    annotations: {},
    logPath: '',
    stdin: false,
    stdinOnce: false,
    tty: false,
    pidNamespace: 'container',
    resources: {},
    ...changes,
    security: {
      privileged: false,
      supplementalGroups: [],
      capabilities: { add: [], drop: [] },
      noNewPrivileges: false,
      readOnlyRoot: false,
      seccomp: 'unconfined',
      maskedPaths: [],
      readOnlyPaths: [],
      ...security,
    },
  };
}

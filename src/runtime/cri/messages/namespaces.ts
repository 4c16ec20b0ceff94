import type { NamespaceMode, SandboxConfig } from '../../config.js';
import { RuntimeError } from '../../contract.js';
import type { Received, Sent } from '../wire.js';

type Namespaces = SandboxConfig['namespaces'];
type Options = Received<'NamespaceOption'> | null | undefined;

const MODES = { pod: 'POD', container: 'CONTAINER', node: 'NODE' } as const;

/** A container's message repeats its sandbox's choices, but for its own `pid`. */
export function toNamespaces(namespaces: Namespaces, pid: NamespaceMode = namespaces.pid): Sent<'NamespaceOption'> {
  const shared = { network: MODES[namespaces.network], ipc: MODES[namespaces.ipc] };
  return typeof pid === 'string' ? { ...shared, pid: MODES[pid] } : { ...shared, pid: 'TARGET', targetId: pid.target };
}

export function fromNamespaces(options: Options): Namespaces {
  const pid = fromPidNamespace(options);
  return {
    network: options?.network === 'NODE' ? 'node' : 'pod',
    ipc: options?.ipc === 'NODE' ? 'node' : 'pod',
    pid: typeof pid === 'string' ? pid : 'container',
  };
}

export function fromPidNamespace(options: Options): NamespaceMode {
  switch (options?.pid) {
    case 'CONTAINER':
      return 'container';
    case 'NODE':
      return 'node';
    case 'TARGET':
      return { target: options.targetId };
    default:
      return 'pod';
  }
}

export function refuseUserNamespace(options: Options): void {
  if (options?.usernsOptions && options.usernsOptions.mode !== 'NODE') {
    throw new RuntimeError('Invalid', 'a user namespace per pod is not supported; leave hostUsers unset');
  }
}

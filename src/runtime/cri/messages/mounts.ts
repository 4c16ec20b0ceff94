import type { Mount } from '../../config.js';
import { RuntimeError } from '../../contract.js';
import { omitZeroFields, type Received, type Sent } from '../wire.js';

const PROPAGATIONS = {
  hostToContainer: 'PROPAGATION_HOST_TO_CONTAINER',
  bidirectional: 'PROPAGATION_BIDIRECTIONAL',
} as const;

/** CRI has no field for `subPath`: the sender binds it on the host first. */
export function toMount(mount: Mount): Sent<'Mount'> {
  const { hostPath, containerPath, readOnly, recursiveReadOnly, propagation } = mount;
  return {
    hostPath,
    containerPath,
    readonly: readOnly,
    recursiveReadOnly,
    propagation: propagation && PROPAGATIONS[propagation],
  };
}

export function fromMount(mount: Received<'Mount'>): Mount {
  const { hostPath, containerPath, readonly, recursiveReadOnly } = mount;
  const propagation = (['hostToContainer', 'bidirectional'] as const).find(
    (name) => PROPAGATIONS[name] === mount.propagation,
  );
  return { hostPath, containerPath, readOnly: readonly, ...omitZeroFields({ recursiveReadOnly, propagation }) };
}

export function refuseUnsupportedMount(mount: Received<'Mount'>): void {
  const refuse = (reason: string): never => {
    throw new RuntimeError('Invalid', `the mount at ${mount.containerPath} ${reason}`);
  };
  if (mount.image?.image) refuse('is an image volume, which is not supported');
  if (mount.uidMappings.length > 0) refuse('maps user IDs, which is not supported');
  if (mount.recursiveReadOnly && (!mount.readonly || mount.propagation !== 'PROPAGATION_PRIVATE')) {
    refuse('can be recursively read-only only if it is read-only and private');
  }
}

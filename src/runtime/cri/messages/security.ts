import { capabilityName } from '../../capabilities.js';
import type { SecurityConfig } from '../../config.js';
import { RuntimeError } from '../../contract.js';
import { omitZeroFields, type Received, type Sent } from '../wire.js';

type Context = Received<'LinuxContainerSecurityContext'> | null | undefined;

export function toSecurity(security: SecurityConfig): Sent<'LinuxContainerSecurityContext'> {
  const { user, group, capabilities } = security;
  return {
    privileged: security.privileged,
    runAsUser: typeof user === 'number' ? { value: user } : null,
    runAsUsername: typeof user === 'string' ? user : '',
    runAsGroup: group === undefined ? null : { value: group },
    supplementalGroups: security.supplementalGroups,
    supplementalGroupsPolicy: security.strictGroups ? 'Strict' : 'Merge',
    capabilities: { addCapabilities: capabilities.add, dropCapabilities: capabilities.drop },
    noNewPrivs: security.noNewPrivileges,
    readonlyRootfs: security.readOnlyRoot,
    seccomp: toSeccomp(security.seccomp),
    ...(security.appArmor && toAppArmor(security.appArmor)),
    maskedPaths: security.maskedPaths,
    readonlyPaths: security.readOnlyPaths,
  };
}

/** Refuses what would leave the container less confined, or less able, than its caller asked for. */
export function fromSecurity(context: Context): SecurityConfig {
  const user = context?.runAsUser?.value ?? (context?.runAsUsername || undefined);
  const group = context?.runAsGroup?.value;
  if (group !== undefined && user === undefined) {
    throw new RuntimeError('Invalid', `group ${group} is given without a user; set run_as_user too`);
  }
  if (context?.capabilities?.addAmbientCapabilities.length) {
    throw new RuntimeError('Invalid', 'ambient capabilities are not supported');
  }
  return {
    privileged: context?.privileged ?? false,
    ...(user !== undefined && { user }),
    ...(group !== undefined && { group }),
    supplementalGroups: context?.supplementalGroups ?? [],
    ...omitZeroFields({ strictGroups: context?.supplementalGroupsPolicy === 'Strict' }),
    capabilities: {
      add: context?.capabilities?.addCapabilities.map(capabilityName) ?? [],
      drop: context?.capabilities?.dropCapabilities.map(capabilityName) ?? [],
    },
    noNewPrivileges: context?.noNewPrivs ?? false,
    readOnlyRoot: context?.readonlyRootfs ?? false,
    seccomp: fromSeccomp(context),
    ...omitZeroFields({ appArmor: fromAppArmor(context) }),
    maskedPaths: context?.maskedPaths ?? [],
    readOnlyPaths: context?.readonlyPaths ?? [],
  };
}

/** Older runtimes read only the string. */
function toAppArmor(appArmor: NonNullable<SecurityConfig['appArmor']>): Sent<'LinuxContainerSecurityContext'> {
  if (appArmor === 'unconfined') return { apparmor: { profileType: 'Unconfined' }, apparmorProfile: 'unconfined' };
  if (appArmor === 'runtimeDefault')
    return { apparmor: { profileType: 'RuntimeDefault' }, apparmorProfile: 'runtime/default' };
  const { profile } = appArmor;
  return { apparmor: { profileType: 'Localhost', localhostRef: profile }, apparmorProfile: `localhost/${profile}` };
}

function fromAppArmor(context: Context): SecurityConfig['appArmor'] {
  const { profileType, localhostRef = '' } = context?.apparmor ?? {};
  const text = profileType ? '' : (context?.apparmorProfile ?? '');
  if (!profileType && !text) return undefined;
  if (profileType === 'Unconfined' || text === 'unconfined') return 'unconfined';
  if (profileType === 'RuntimeDefault' || text === 'runtime/default') return 'runtimeDefault';
  const profile = profileType ? localhostRef : /^localhost\/(.*)/s.exec(text)?.[1];
  if (!profile)
    throw new RuntimeError('Invalid', 'the AppArmor profile has no name; give one that is loaded on the node');
  return { profile };
}

function toSeccomp(seccomp: SecurityConfig['seccomp']): Sent<'SecurityProfile'> {
  if (typeof seccomp === 'object') return { profileType: 'Localhost', localhostRef: seccomp.file };
  return { profileType: seccomp === 'unconfined' ? 'Unconfined' : 'RuntimeDefault' };
}

function fromSeccomp(context: Context): SecurityConfig['seccomp'] {
  if (!context?.seccomp) return fromSeccompPath(context?.seccompProfilePath ?? '');
  const { profileType, localhostRef } = context.seccomp;
  if (profileType === 'Localhost') return { file: localhostRef.replace(/^localhost\//, '') };
  return profileType === 'Unconfined' ? 'unconfined' : 'runtimeDefault';
}

/** The one string that older clients send in place of a profile. */
function fromSeccompPath(path: string): SecurityConfig['seccomp'] {
  if (path === '' || path === 'unconfined') return 'unconfined';
  if (path === 'runtime/default' || path === 'docker/default') return 'runtimeDefault';
  if (path.startsWith('localhost/')) return { file: path.slice('localhost/'.length) };
  throw new RuntimeError('Invalid', `seccomp profile "${path}" is unknown; name a file as localhost/PATH`);
}

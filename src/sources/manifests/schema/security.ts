import { anyMapping, count, each, fields, flag, listOf, oneOf, text, word } from './values.js';

const shared = {
  ...each(['runAsUser', 'runAsGroup'], count),
  runAsNonRoot: flag,
  ...each(
    ['seccompProfile', 'appArmorProfile'],
    fields({ type: oneOf('RuntimeDefault', 'Unconfined', 'Localhost') }, { localhostProfile: text }),
  ),
  seLinuxOptions: fields({}, each(['user', 'role', 'type', 'level'], text)),
  windowsOptions: anyMapping,
};

export const containerSecurity = fields(
  {},
  {
    ...shared,
    ...each(['privileged', 'allowPrivilegeEscalation', 'readOnlyRootFilesystem'], flag),
    capabilities: fields({}, each(['add', 'drop'], listOf(word))),
    procMount: oneOf('Default', 'Unmasked'),
  },
);

export const podSecurity = fields(
  {},
  {
    ...shared,
    fsGroup: count,
    fsGroupChangePolicy: oneOf('Always', 'OnRootMismatch'),
    supplementalGroups: listOf(count),
    supplementalGroupsPolicy: oneOf('Merge', 'Strict'),
    seLinuxChangePolicy: oneOf('Recursive', 'MountOption'),
    sysctls: listOf(fields({ name: word, value: text }, {})),
  },
);

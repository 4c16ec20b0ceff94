import { defaultPolicy, VOLUME_PLUGINS } from '../../admission/policy.js';
import { list, oneOf, path, text, yesNo } from '../kinds.js';
import { setting } from '../setting.js';

/** What the machine's owner lets pods do, whatever the control plane says. */
export const policy = {
  sealed: setting(yesNo, "run only what this machine's owner has approved, on granted data, with granted peers", {
    default: false,
    flag: '--sealed',
  }),
  dataDir: setting(path, "the folder of data on a sealed node; the root folder's var/storage unless given", {
    flag: '--data-dir <dir>',
  }),
  allowPrivileged: setting(yesNo, 'let pods be privileged', {
    default: defaultPolicy.allowPrivileged,
    flag: '--allow-privileged',
  }),
  allowUnconfined: setting(yesNo, 'let containers go without a seccomp filter or a masked /proc', {
    default: defaultPolicy.allowUnconfined,
  }),
  allowedHostPaths: setting(list(path), 'the folders whose contents pods may mount', {
    default: defaultPolicy.allowedHostPaths,
  }),
  allowedVolumePlugins: setting(list(oneOf([...VOLUME_PLUGINS])), 'which of these types of volume pods may use', {
    default: defaultPolicy.allowedVolumePlugins,
  }),
  allowedHostNamespaces: setting(
    list(oneOf(['network', 'pid', 'ipc'])),
    "the machine's namespaces that pods may join",
    {
      default: defaultPolicy.allowedHostNamespaces,
    },
  ),
  allowedCapabilities: setting(list(text), 'the capabilities that containers may add, or ALL', {
    default: defaultPolicy.allowedCapabilities,
  }),
  allowedUnsafeSysctls: setting(list(text), 'further sysctls that pods may set, by name or as prefix*', {
    default: defaultPolicy.allowedUnsafeSysctls,
  }),
};

import { oneOf, path, text } from '../kinds.js';
import { setting } from '../setting.js';

export const runtime = {
  kind: setting(
    oneOf(['process', 'containerd', 'kubernetes'], { runp: 'process', runc: 'containerd', runk: 'kubernetes' }),
    'what runs the pods: process (runp), containerd (runc) or kubernetes (runk)',
    { default: 'process', flag: '--runtime <kind>' },
  ),
  containerd: setting(text, "containerd's socket", {
    default: '/run/containerd/containerd.sock',
    flag: '--containerd <socket>',
  }),
  containerdImages: setting(text, "the image service's socket, if it is not containerd's own", {
    flag: '--image-endpoint <socket>',
  }),
  isolation: setting(
    oneOf(['auto', 'namespaces', 'userns', 'proot']),
    'how processes are confined: auto, namespaces, userns or proot',
    { default: 'auto', flag: '--isolation <kind>' },
  ),
  cgroupParent: setting(text, "the cgroup beneath which pods' cgroups are made; the agent's own unless given", {
    flag: '--cgroup-parent <path>',
  }),
  cniConfDir: setting(path, "a folder of CNI configurations; without one, pods share the node's network", {
    flag: '--cni-conf-dir <dir>',
  }),
  cniBinDir: setting(path, 'the folder of CNI plugins', { default: '/opt/cni/bin', flag: '--cni-bin-dir <dir>' }),
};

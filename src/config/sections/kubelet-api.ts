import { path, port } from '../kinds.js';
import { setting } from '../setting.js';

export const kubeletApi = {
  clientCaFile: setting(path, 'serve the kubelet API (logs, exec) to callers with a certificate from this CA', {
    flag: '--client-ca-file <file>',
  }),
  port: setting(port, "the kubelet API's port", { default: 10_250, flag: '--port <port>' }),
};

import { ip, scalar } from '../kinds.js';
import { setting } from '../setting.js';

const nodeName = scalar('a DNS name: letters, digits, "-" and ".", at most 253', (word) =>
  word.length <= 253 && word.split('.').every((label) => /^[a-z\d]([-a-z\d]*[a-z\d])?$/i.test(label))
    ? word.toLowerCase()
    : undefined,
);

export const node = {
  name: setting(nodeName, "the node's name; the host name unless given", { flag: '--node-name <name>' }),
  ip: setting(ip, "the node's address; that of the default route unless given", { flag: '--node-ip <ip>' }),
};

import { formatBytes } from '../../kube/quantity.js';
import { defaultThresholds, type EvictionSignal, type Threshold } from '../../node/thresholds.js';
import { duration, integer, ip, list, map, parseAmount, path, scalar, text } from '../kinds.js';
import { record, type Setting, setting } from '../setting.js';

const nodeName = scalar('a DNS name: letters, digits, "-" and ".", at most 253', (word) =>
  word.length <= 253 && word.split('.').every((label) => /^[a-z\d]([-a-z\d]*[a-z\d])?$/i.test(label))
    ? word.toLowerCase()
    : undefined,
);

const taint = scalar('KEY[=VALUE]:EFFECT, with NoSchedule, PreferNoSchedule or NoExecute', (word) => {
  const [, key, value, effect] = /^([\w./-]+)(?:=([\w.-]*))?:(NoSchedule|PreferNoSchedule|NoExecute)$/.exec(word) ?? [];
  return key && effect ? { key, value, effect: effect as 'NoSchedule' | 'PreferNoSchedule' | 'NoExecute' } : undefined;
});

const WORD_OR_NUMBER = { type: ['string', 'number'] };

const threshold = scalar<Threshold>(
  'an amount, a share, or both for the smaller: 500Mi, 10%, "2Gi or 10%"',
  (words) => {
    const read: Threshold = {};
    for (const word of words.split(' or ')) {
      const isShare = word.endsWith('%');
      const amount = parseAmount(isShare ? word.slice(0, -1) : word);
      if (amount === undefined || (isShare && amount > 100)) return undefined;
      if (isShare) read.share = amount / 100;
      else read.amount = amount;
    }
    return read;
  },
  WORD_OR_NUMBER,
);

function pressureSetting(of: EvictionSignal, what: string): Setting<Threshold> {
  const { amount, share } = defaultThresholds[of];
  const written = amount && (of === 'memory' || of === 'disk' ? formatBytes(amount) : amount);
  const preset = [written, share && `${share * 100}%`].filter(Boolean).join(' or ');
  return setting(threshold, `the node is under pressure with less than this of ${what} free`, { default: preset });
}

const shutdownPeriod = record({
  priority: setting(integer(-(2 ** 31), 2 ** 31 - 1), 'the lowest priority of the pods that it is for', {
    required: true,
  }),
  period: setting(duration, 'how long they get, once those of lower priority have stopped', { required: true }),
});

export const node = {
  name: setting(nodeName, "the node's name; the host name unless given", { flag: '--node-name <name>' }),
  ip: setting(ip, "the node's address; that of the default route unless given", { flag: '--node-ip <ip>' }),
  secondaryIp: setting(ip, 'its address of the other IP family, in a dual-stack cluster'),
  labels: setting(map(text), 'labels of the Node', { default: {}, flag: '--node-labels <key=value>' }),
  taints: setting(list(taint), 'taints that a new Node gets', { default: [], flag: '--taints <key=value:effect>' }),
  maxPods: setting(integer(1), 'how many pods the node takes', { default: 500, flag: '--max-pods <n>' }),
  maxImages: setting(integer(0), 'how many of its images the Node lists, the largest first', { default: 50 }),
  reserved: setting(
    map(scalar('an amount, such as 500m or 1Gi', parseAmount, WORD_OR_NUMBER)),
    'the cpu, memory and ephemeral-storage that are kept from pods',
    { default: {}, flag: '--reserved <resource=amount>' },
  ),
  kubeletDir: setting(
    path,
    'what device plugins and CSI drivers know as /var/lib/kubelet; var/kubelet under the root unless given',
    { flag: '--kubelet-dir <dir>' },
  ),
  shutdownGracePeriods: setting(list(shutdownPeriod), 'how long pods get to stop when the machine shuts down', {
    default: [],
  }),
  pressure: {
    memory: pressureSetting('memory', 'its memory'),
    disk: pressureSetting('disk', "the root folder's disk"),
    inodes: pressureSetting('inodes', "that disk's inodes"),
    pids: pressureSetting('pids', 'its process IDs'),
  },
};

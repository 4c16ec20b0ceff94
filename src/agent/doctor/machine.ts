import { realpathSync, statfsSync } from 'node:fs';
import { ownCgroup } from '../../host/cgroups.js';
import { readIfPresent } from '../../host/files.js';
import { readMounts } from '../../host/mounts.js';
import { isAtLeast } from '../../host/version.js';
import { formatBytes } from '../../kube/quantity.js';
import type { Finding } from './finding.js';

const COMFORTABLE_FREE_BYTES = 5 * 1024 ** 3;
/** The agent holds two sockets for each pod, and a node takes 500. */
const COMFORTABLE_OPEN_FILES = 4096;
const COMFORTABLE_PIDS = 4096;

/** What the process runtime loses below each release of Linux. docs/install.md has the same table. */
const KERNEL_NEEDS: [major: number, minor: number, loss: string][] = [
  [3, 17, 'the keeper does not run from a read-only copy, so a root container could change that program'],
  [4, 0, 'overlayfs takes one lower layer at most, so root file systems are copies'],
  [4, 3, 'PID limits are not enforced'],
  [4, 6, "containers see the node's cgroup paths"],
  [4, 8, 'the default seccomp profile refuses ptrace, so debuggers need SYS_PTRACE'],
  [
    4,
    13,
    "a container that fails after its pod or the node's pods ran out of memory reads OOMKilled, whoever was killed",
  ],
  [5, 2, "Bidirectional mounts fail, and a pod's /dev/shm is a folder on disk"],
  [5, 11, 'without root, root file systems are copies'],
];

/** Judges by the number alone. A distribution may have added some of these, and the other findings come from trials. */
export function examineKernel(release: string): Finding[] {
  const subject = 'kernel';
  if (!isAtLeast(release, 3, 10)) {
    return [
      { subject, verdict: 'limited', detail: `Linux ${release} is not supported`, remedy: 'Use Linux 3.10 or later.' },
    ];
  }
  const losses = KERNEL_NEEDS.filter(([major, minor]) => !isAtLeast(release, major, minor));
  if (losses.length === 0) return [{ subject, verdict: 'ok', detail: `Linux ${release}` }];
  return losses.map(([major, minor, loss]) => ({
    subject,
    verdict: 'limited',
    detail: `Linux ${release} is older than ${major}.${minor}: ${loss}`,
    remedy: `Use Linux ${major}.${minor} or later, unless your distribution has added this to its kernel.`,
  }));
}

export function examineRootFolder(root: string): Finding {
  const subject = 'root folder';
  const real = `${realpathSync(root)}/`;
  const mount = readMounts()
    .filter(({ mountPoint }) => real.startsWith(mountPoint.replace(/\/?$/, '/')))
    .sort((a, b) => a.mountPoint.length - b.mountPoint.length)
    .at(-1);
  const { bavail, bsize } = statfsSync(root);
  const detail = `${root} is on ${mount?.type}, with ${formatBytes(bavail * bsize)} free`;
  if (mount?.options.includes('noexec')) {
    return {
      subject,
      verdict: 'limited',
      detail: `${detail}, mounted noexec: images' programs may not run`,
      remedy: 'Choose another --root-dir.',
    };
  }
  if (bavail * bsize >= COMFORTABLE_FREE_BYTES) return { subject, verdict: 'ok', detail };
  return {
    subject,
    verdict: 'limited',
    detail,
    remedy: 'Free some space, for example with "agent image prune", or choose another --root-dir.',
  };
}

export function examineLimits(): Finding[] {
  const openFiles = Number(
    /^Max open files +(\d+)/m.exec(readIfPresent('/proc/self/limits') ?? '')?.[1] ?? Number.POSITIVE_INFINITY,
  );
  const pids = ownCgroup()?.limits().pids ?? Number.POSITIVE_INFINITY;
  const finding = (subject: string, limit: number, enough: number, remedy: string): Finding => {
    const detail = Number.isFinite(limit) ? `limited to ${limit}` : 'not limited';
    return limit >= enough ? { subject, verdict: 'ok', detail } : { subject, verdict: 'limited', detail, remedy };
  };
  return [
    finding(
      'open files',
      openFiles,
      COMFORTABLE_OPEN_FILES,
      'Raise the hard limit (ulimit -Hn, or LimitNOFILE= in a systemd unit).',
    ),
    finding(
      'processes',
      pids,
      COMFORTABLE_PIDS,
      "Raise the enclosing cgroup's pids.max (TasksMax=, or a container's PID limit): threads count too.",
    ),
  ];
}

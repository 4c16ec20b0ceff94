import { realpathSync, statfsSync } from 'node:fs';
import { ownCgroup } from '../../host/cgroups.js';
import { readIfPresent } from '../../host/files.js';
import { readMounts } from '../../host/mounts.js';
import { formatBytes } from '../../kube/quantity.js';
import type { Finding } from './finding.js';

const COMFORTABLE_FREE_BYTES = 5 * 1024 ** 3;
/** The agent holds two sockets for each pod, and a node takes 500. */
const COMFORTABLE_OPEN_FILES = 4096;
const COMFORTABLE_PIDS = 4096;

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
    remedy: 'Free some space, with "agent image prune" for one, or choose another --root-dir.',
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

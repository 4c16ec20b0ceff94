import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { readIfPresent } from '../../../host/files.js';
import type { ContainerConfig, DnsConfig, Mount } from '../../config.js';
import { makeOpenFolder, writeOpenFile } from '../folders.js';
import type { Directive } from '../keeper/wire.js';

/** Writes the files of /etc that a sandbox's containers share, unless they mount their own. */
export function writeEtcFiles(sandboxFolder: string, hostname: string, dns: DnsConfig | undefined): void {
  writeOpenFile(join(sandboxFolder, 'hostname'), `${hostname}\n`);
  const resolver = dns ? formatResolverFile(dns) : readIfPresent('/etc/resolv.conf');
  writeOpenFile(join(sandboxFolder, 'resolv.conf'), resolver ?? '');
}

/** The container's mounts and the sandbox's files, with absolute targets, outer ones first. Every source exists. */
export function listMounts(config: ContainerConfig, sandboxFolder: string): Mount[] {
  const mounts = config.mounts.map((mount) => ({ ...mount, containerPath: resolve('/', mount.containerPath) }));
  for (const { hostPath } of mounts) if (!existsSync(hostPath)) makeOpenFolder(hostPath);

  for (const name of ['hostname', 'resolv.conf', 'hosts']) {
    const [hostPath, containerPath] = [join(sandboxFolder, name), `/etc/${name}`];
    if (mounts.some((mount) => mount.containerPath === containerPath)) continue;
    if (name === 'hosts' && !existsSync(hostPath)) writeOpenFile(hostPath, readIfPresent(containerPath) ?? '');
    mounts.push({ hostPath, containerPath, readOnly: config.security.readOnlyRoot });
  }
  const countDepth = (mount: Mount): number => mount.containerPath.split('/').length;
  return mounts.sort((a, b) => countDepth(a) - countDepth(b));
}

export function watchDirectives(opensFile: string | undefined, mounts: Mount[]): Directive[] {
  if (!opensFile) return [];
  const watches = mounts.flatMap(({ containerPath, watchAs }): Directive[] =>
    watchAs === undefined ? [] : [['watch-opens', containerPath, watchAs]],
  );
  return [['opens-file', opensFile], ...watches];
}

function formatResolverFile({ searches, servers, options }: DnsConfig): string {
  const lines = [
    ...(searches.length > 0 ? [`search ${searches.join(' ')}`] : []),
    ...servers.map((server) => `nameserver ${server}`),
    ...(options.length > 0 ? [`options ${options.join(' ')}`] : []),
  ];
  return lines.map((line) => `${line}\n`).join('');
}

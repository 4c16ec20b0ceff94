import { readFileSync } from 'node:fs';
import { readIfPresent } from '../../host/files.js';
import { idMapping } from '../../host/user-namespace.js';

/** The capabilities that decide which owners, modes, devices, attributes and markers a layer gets, by their bits. */
const CAPABILITIES = { chown: 0n, fowner: 3n, fsetid: 4n, sys_admin: 21n, mknod: 27n, setfcap: 31n };

let privilege: string | undefined;

/** The IDs and capabilities that affect how this process unpacks an archive. Callers only compare the text. */
export function describePrivilege(): string {
  privilege ??= [
    `user ${process.geteuid?.()}:${process.getegid?.()}`,
    `subordinate ${idMapping()?.uids ?? ''} ${idMapping()?.gids ?? ''}`,
    `map ${readIdMap('uid_map')} / ${readIdMap('gid_map')}`,
    `capabilities ${listCapabilities().join(' ')}`,
  ].join(', ');
  return privilege;
}

/** Empty on a kernel that has no user namespaces. */
function readIdMap(name: string): string {
  return (readIfPresent(`/proc/self/${name}`) ?? '').trim().replace(/\s+/g, ' ');
}

function listCapabilities(): string[] {
  const [, hex = '0'] = /^CapEff:\s*(\w+)/m.exec(readFileSync('/proc/self/status', 'utf8')) ?? [];
  return Object.entries(CAPABILITIES).flatMap(([name, bit]) => ((BigInt(`0x${hex}`) >> bit) & 1n ? name : []));
}

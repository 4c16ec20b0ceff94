import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Cgroup, type CgroupFolders } from '../../host/cgroups.js';

/** What the agent knows of a sandbox or container that its journal does not say. It never holds variables. */
export interface Stored {
  version: 1;
  bootId: string;
  /** Recorded, since the next agent may start in another cgroup. */
  cgroup?: { version: 1 | 2; folders: CgroupFolders };
}

export function recordFile(folder: string): string {
  return join(folder, 'record.json');
}

/** Written before the process that it describes is asked for, so a torn record means that nothing ever ran. */
export function writeRecord(folder: string, record: Stored): void {
  writeFileSync(recordFile(folder), JSON.stringify(record), { mode: 0o600 });
}

export function getCgroup({ cgroup }: Stored): Cgroup | undefined {
  return cgroup && new Cgroup(cgroup.version, cgroup.folders);
}

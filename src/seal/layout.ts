import { join } from 'node:path';
import type { Layout } from '../host/layout.js';

/** The seal's files. The agent and the owner's commands meet only here, so the commands work while no agent runs. */
export interface SealPaths {
  /** A JSON file for each approval. The owner writes these, and the agent only reads them. */
  approvals: string;
  /** Names the data folder that the last agent used. */
  dataDirFile: string;
  /** A file for each pod that waits for approval, and for each that was admitted and still has logs. */
  waiting: string;
  admitted: string;
  /** A file for each approval, which grows by a byte with each pod that it admits. */
  uses: string;
  /** An empty file for each pod that `agent revoke --stop` wants stopped, named by its UID. */
  stops: string;
  /** Outputs that are not published, in a folder for each pod. */
  staging: string;
  /** For each pod name, the files that pods of that name have published. */
  published: string;
  /** Trees of empty mount points, which stand in for the data folder. */
  mountPoints: string;
  relay: string;
}

export function locateSeal({ root, state }: Layout): SealPaths {
  const inState = (name: string): string => join(state, 'seal', name);
  return {
    approvals: join(root, 'etc/approvals'),
    dataDirFile: inState('data-dir'),
    waiting: inState('waiting'),
    admitted: inState('admitted'),
    uses: inState('uses'),
    stops: inState('stops'),
    staging: inState('outputs'),
    published: inState('published'),
    mountPoints: inState('mount-points'),
    relay: inState('relay'),
  };
}

/** The approvals, the domain's keys, and other pods' files. The agent's state is kept from host paths in any case. */
export function listPrivateFolders({ root, podLogs, claims }: Layout): string[] {
  return [join(root, 'etc'), join(root, 'var/certs'), podLogs, claims];
}

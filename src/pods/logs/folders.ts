import { join } from 'node:path';
import { listIfPresent } from '../../host/files.js';

/** The folder of one pod's logs: `NAMESPACE_NAME_UID`, holding `CONTAINER/RESTART.log`. It outlives its pod. */
export interface LogFolder {
  path: string;
  namespace: string;
  name: string;
  uid: string;
}

/** Leaves out whatever else is kept in `podLogs`. */
export function listLogFolders(podLogs: string): LogFolder[] {
  return listIfPresent(podLogs).flatMap((entry) => {
    const [namespace, name, uid, ...rest] = entry.split('_');
    return namespace && name && uid && rest.length === 0 ? [{ path: join(podLogs, entry), namespace, name, uid }] : [];
  });
}

import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { podOf } from '../config/fixtures.js';

/** A pod that mounts one volume on /v. */
export function podWith(source, mount = {}, spec = {}, container = {}) {
  const volumeMounts = [{ name: 'v', mountPath: '/v', ...mount }];
  return podOf({ volumeMounts, ...container }, { volumes: [{ name: 'v', ...source }], ...spec });
}

export const pathIn = ({ hostPath, subPath = '' }, path = '') => join(hostPath, subPath, path);
export const readIn = (mount, path) => readFileSync(pathIn(mount, path), 'utf8');

/** Mode, owner and group, as `stat -c '%a %u %g'` prints them. */
export function accessIn(mount, path) {
  const { mode, uid, gid } = statSync(pathIn(mount, path));
  return `${(mode & 0o7777).toString(8)} ${uid} ${gid}`;
}

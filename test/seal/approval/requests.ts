// What a node makes of a pod, without a node.

import { createTaskConventions } from '../../../src/kuscia/tasks.js';
import { parseApproval } from '../../../src/seal/approval/approval.js';
import { readRequest } from '../../../src/seal/approval/request.js';
import { task } from '../../support/kuscia.js';

const envList = [{ envs: [], selectors: [{ key: 'tier', value: 'gold' }] }];
const conventions = createTaskConventions({
  identity: { domainId: 'alice' },
  plugins: { 'env-import': { usePodLabels: true, envList } },
} as any);

export interface Objects {
  pod: any;
  configMaps: any[];
  secrets?: any[];
  /** By claim. */
  volumes?: Record<string, any>;
  /** By name. Any other image has the ID `sha256:1`. */
  imageIds?: Record<string, string>;
}

export function read({ pod, configMaps, secrets = [], volumes = {}, imageIds = {} }: Objects, gaps = {}) {
  const find = (all: any[]) => async (name: string) => all.find(({ metadata }) => metadata.name === name);
  const objects = {
    configMap: find(configMaps),
    secret: find(secrets),
    claimedVolume: async (name: string) => volumes[name],
    runtimeHandler: async (name: string) => name,
  };
  return readRequest(pod, {
    objects,
    resolveImage: async ({ image = '' }) => imageIds[image] ?? 'sha256:1',
    conventions,
    limits: { gaps, privateFolders: ['/kuscia/etc/approvals'] },
  });
}

export const fingerprint = async (objects: Objects) => (await read(objects)).request.fingerprint;

export type Change = (parts: Objects & { spec: any; container: any; template: any; values: any }) => unknown;

/** A task of alice's with bob, after `change`. */
export function changed(change: Change = () => {}, made: Objects = task({ name: 'psi' })): Objects {
  const objects = { secrets: [], volumes: {}, imageIds: {}, ...made };
  const { spec } = objects.pod;
  const [template, values] = objects.configMaps;
  objects.pod.metadata.uid = 'uid-1';
  change({ ...objects, spec, container: spec.containers[0], template, values });
  return objects;
}

export function approval(name: string, fields: object) {
  const text = JSON.stringify({ version: 1, approvedAt: '2025-01-01T00:00:00Z', ...fields });
  return parseApproval(name, `${name}.json`, Buffer.from(text));
}

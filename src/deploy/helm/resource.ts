// C7NHelmRelease: a release, written as an object so that it can live in git.
import * as v from 'valibot';
import { UserError } from '../../errors/errors.js';
import { createIfAbsent } from '../../kube/apply.js';
import { hasStatus } from '../../kube/errors.js';
import { sleep } from '../../time/timers.js';
import type { Deployer } from '../deployer.js';
import { toCollection } from '../kinds.js';
import { LABEL } from '../labels.js';
import type { Manifest } from '../manifest.js';
import { checkShape } from '../shape.js';
import { Id, OptionalText, ReleaseRequest } from './request.js';

const ReleaseSpec = v.object({
  ...v.pick(ReleaseRequest, [
    'repoUrl',
    'chartName',
    'chartVersion',
    'values',
    'appServiceId',
    'v1AppServiceId',
    'imagePullSecrets',
  ]).entries,
  commandId: Id,
  v1CommandId: OptionalText,
});

const TEXT = { type: 'string' };
const INT64 = { type: 'integer', format: 'int64' };
const SPEC_SCHEMA = {
  type: 'object',
  'x-kubernetes-preserve-unknown-fields': true,
  properties: {
    repoUrl: TEXT,
    chartName: TEXT,
    chartVersion: TEXT,
    values: TEXT,
    source: TEXT,
    commandId: INT64,
    v1CommandId: TEXT,
    appServiceId: INT64,
    v1AppServiceId: TEXT,
    imagePullSecrets: { type: 'array', items: { type: 'object', properties: { name: TEXT } } },
  },
};
const DEFINITION = {
  ...toCollection('CustomResourceDefinition'),
  metadata: { name: 'c7nhelmreleases.choerodon.io' },
  spec: {
    group: 'choerodon.io',
    scope: 'Namespaced',
    names: { kind: 'C7NHelmRelease', plural: 'c7nhelmreleases', singular: 'c7nhelmrelease' },
    versions: [
      {
        name: 'v1alpha1',
        served: true,
        storage: true,
        schema: { openAPIV3Schema: { type: 'object', properties: { spec: SPEC_SCHEMA } } },
      },
    ],
  },
};

export function parseSpec(object: Manifest): v.InferOutput<typeof ReleaseSpec> {
  return checkShape(ReleaseSpec, object.spec ?? {}, () => `the spec of C7NHelmRelease ${object.metadata.name}`);
}

export function toReleaseRequest(object: Manifest): ReleaseRequest {
  const { commandId, v1CommandId, ...spec } = parseSpec(object);
  const { name, namespace = '', annotations = {} } = object.metadata;
  const commit = annotations[LABEL.commit];
  if (!commit) throw new UserError(`C7NHelmRelease ${name} needs the annotation ${LABEL.commit}`);
  return {
    ...spec,
    releaseName: name,
    namespace,
    commit,
    command: commandId,
    v1Command: v1CommandId,
    reUseValues: false,
    replicasStrategy: annotations['choerodon.io/replicas-strategy'] ?? '',
  };
}

/** Installs the definition unless the cluster has one, and waits a little for it to be served. */
export async function installDefinition(deployer: Deployer): Promise<void> {
  const { client, signal } = deployer;
  if (await deployer.serves(toCollection('C7NHelmRelease'))) return;
  await createIfAbsent(client, DEFINITION, { signal });
  for (let tries = 0; tries < 50 && !(await deployer.serves(toCollection('C7NHelmRelease'))); tries += 1)
    await sleep(200, signal);
}

/** Deleting the definition deletes every object, which must not uninstall their releases. */
export async function isDefinitionTerminating(deployer: Deployer): Promise<boolean> {
  try {
    const definition = await deployer.find(DEFINITION, DEFINITION.metadata.name);
    return !definition || definition.metadata.deletionTimestamp !== undefined;
  } catch (error) {
    if (!hasStatus(error, 403)) throw error;
    // With no right to see definitions, discovery tells: a kind that is going can no longer be created.
    type Discovery = { resources: { kind: string; verbs: string[] }[] };
    const path = `/apis/${toCollection('C7NHelmRelease').apiVersion}`;
    const served = await deployer.client.get<Discovery>(path, { signal: deployer.signal }).catch((failure) => {
      if (hasStatus(failure, 404)) return undefined;
      throw failure;
    });
    return !served?.resources.some(({ kind, verbs }) => kind === 'C7NHelmRelease' && verbs.includes('create'));
  }
}

// Operations on releases, with the packets that tell the platform how they went.
import { stringify } from 'yaml';
import { errorMessage } from '../../errors/errors.js';
import { UnknownKindError } from '../deployer.js';
import { stringifyExact } from '../exact-json.js';
import type { Operator } from '../helm/controller.js';
import { parseRendered } from '../helm/post-render.js';
import type { Deployment, Hook, Release } from '../helm/releases.js';
import type { ReleaseName, ReleaseRequest } from '../helm/request.js';
import { toCollection } from '../kinds.js';
import { LABEL, toLabelValue } from '../labels.js';
import { getApiGroup, type Manifest } from '../manifest.js';
import { getCluster, type Link, redactForPlatform } from './context.js';
import type { Packet } from './packet.js';
import { requirePermission } from './permissions.js';

export interface ReleaseReport extends Omit<Deployment, 'onHooks'> {
  key: string;
  /** The word in the packets' types. */
  verb: 'install' | 'upgrade';
  /** Whether the hooks are announced first. */
  withHooks: boolean;
}

/** The platform expects no objects for these charts. With their CRDs, they would not fit a packet. */
const CLUSTER_COMPONENTS = ['cert-manager', 'prometheus-operator'];

export async function deployAndReport(link: Link, request: ReleaseRequest, announcement: ReleaseReport): Promise<void> {
  const { key, verb, withHooks, ...deployment } = announcement;
  const tellHooks = (hooks: Hook[]): void => {
    const described = hooks.map(({ name, kind, manifest, weight = 0 }) => ({
      name,
      kind,
      manifest: link.allowed.includes('secrets') || !/^Secret|List$/.test(kind) ? manifest : '',
      weight,
      releaseName: request.releaseName,
    }));
    const packet = { key, type: `helm_${verb}_job_info` };
    const payload = selectFitting(described, link.outbox.measureRoom({ ...packet, payload: [] }));
    // The platform fails on an empty list.
    link.outbox.put({ ...packet, payload: payload.length > 0 ? payload : 'null' });
  };
  const onHooks = withHooks ? tellHooks : undefined;
  const release = await getCluster(link).releases.deploy(request, { ...deployment, onHooks });
  await reportRelease(link, { key, type: `helm_${verb}_resource_info` }, release, request);
}

/** Leaves out what does not fit a packet, since a failure would make the platform call a running release failed. */
export async function reportRelease(
  link: Link,
  packet: Packet,
  release: Release,
  request?: ReleaseRequest,
): Promise<void> {
  const { name, namespace, version, info, chart, hooks = [], config } = release;
  const objects = CLUSTER_COMPONENTS.includes(chart.metadata.name) ? [] : await fetchLiveObjects(link, release);
  const resources = objects.map((object) => ({
    group: getApiGroup(object.apiVersion),
    version: object.apiVersion.replace(/.*\//, ''),
    kind: object.kind,
    name: object.metadata.name,
    resourceVersion: object.metadata.resourceVersion,
    object: stringifyExact(redactForPlatform(link, object)),
  }));
  const summary = {
    name,
    revision: version,
    namespace,
    status: info.status,
    chartName: chart.metadata.name,
    chartVersion: chart.metadata.version,
    hooks: hooks.map(({ name, kind }) => ({ name, kind })),
    commit: request?.commit,
    command: request?.command,
    v1Command: request?.v1Command,
  };
  const measureRoom = (payload: object): number => link.outbox.measureRoom({ ...packet, payload });
  const payload = { ...summary, resources: selectFitting(resources, measureRoom({ ...summary, resources: [] })) };
  // The platform does not read the values, so they give way to the objects.
  const withValues = { ...payload, config: stringify(config ?? {}, { version: '1.1' }) };
  link.outbox.put({ ...packet, payload: measureRoom(withValues) < 0 ? payload : withValues });
}

/** The items of a list in a payload, in order, without the largest if they would take more than `room` bytes of a frame. */
function selectFitting<T>(items: T[], room: number): T[] {
  // A payload is JSON inside a JSON string. The two quotes that are counted here leave room for a comma.
  const sized = items.map((item) => ({ item, bytes: Buffer.byteLength(JSON.stringify(stringifyExact(item))) }));
  const kept = new Set<T>();
  let used = 0;
  for (const { item, bytes } of sized.sort((a, b) => a.bytes - b.bytes)) {
    used += bytes;
    if (used <= room) kept.add(item);
  }
  return items.filter((item) => kept.has(item));
}

/** Helm's own account of an uninstall, without the chart and the manifest, which may hold Secrets. */
export function buildUninstallResult({ namespace, releaseName }: ReleaseName, info: string): object {
  return { release: { name: releaseName, namespace, info: { status: 'uninstalled' } }, info };
}

/** The platform acts on this type whatever the operation was. It does not know `helm_release_cross_upgrade_failed`. */
export function buildDeployFailure(key: string, commit: unknown): Packet {
  return { type: 'helm_release_install_failed', key: `${key}.commit:${typeof commit === 'string' ? commit : ''}` };
}

/** Acts on an environment's C7NHelmRelease objects as if the platform had sent the commands. */
export function createReportingOperator(link: Link): Operator {
  const { releases, namespace: own } = getCluster(link);
  const getReleaseKey = ({ namespace, releaseName }: ReleaseName): string => `env:${namespace}.release:${releaseName}`;
  return {
    // Several agents may share their own namespace.
    accepts: ({ metadata }) => metadata.namespace !== own || metadata.labels?.[LABEL.releaseCluster] === link.clusterId,
    async deploy(request, mode): Promise<void> {
      const key = getReleaseKey(request);
      try {
        requirePermission(link.allowed, 'helm');
        const present = mode === 'install' ? await releases.find(request) : undefined;
        const verb = mode === 'upgrade' ? mode : 'install';
        if (present?.info.status === 'deployed')
          await reportRelease(link, { key, type: 'helm_install_resource_info' }, present, request);
        else await deployAndReport(link, request, { key, mode: present ? 'upgrade' : mode, verb, withHooks: true });
      } catch (error) {
        link.outbox.putFailure({ ...buildDeployFailure(key, request.commit), payload: errorMessage(error) });
        throw error;
      }
    },
    async uninstall(name): Promise<void> {
      const key = getReleaseKey(name);
      try {
        requirePermission(link.allowed, 'helm');
        const said = await releases.uninstall(name);
        if (said !== undefined)
          link.outbox.put({ key, type: 'helm_release_delete', payload: buildUninstallResult(name, said) });
      } catch (error) {
        link.outbox.putFailure({ key, type: 'helm_release_delete_failed', payload: errorMessage(error) });
        throw error;
      }
    },
  };
}

/** The objects of a release's manifest as they are now, and its pods. */
async function fetchLiveObjects(link: Link, { name, namespace, manifest = '' }: Release): Promise<Manifest[]> {
  const { deployer } = getCluster(link);
  const find = ({ apiVersion, kind, metadata }: Manifest): Promise<Manifest | undefined> =>
    deployer.find({ apiVersion, kind, namespace: metadata.namespace || namespace }, metadata.name).catch((error) => {
      if (error instanceof UnknownKindError) return undefined;
      throw error;
    });
  const objects: Manifest[] = [];
  for (const rendered of await parseRendered(manifest)) {
    const live = rendered.kind !== 'Pod' && rendered.metadata?.name ? await find(rendered) : undefined;
    if (live) objects.push(live);
  }
  return [
    ...objects,
    ...(await deployer.list(toCollection('Pod', namespace), `${LABEL.release}=${toLabelValue(name)}`)),
  ];
}

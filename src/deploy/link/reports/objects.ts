import { errorMessage } from '../../../errors/errors.js';
import type { KubeObject, Pod } from '../../../kube/types.js';
import { type Kind, toCollection } from '../../kinds.js';
import { LABEL } from '../../labels.js';
import { watchChanges } from '../../watch-changes.js';
import { WorkQueue } from '../../work-queue.js';
import { getCluster, type Link, redactForPlatform } from '../context.js';
import type { Packet } from '../packet.js';
import { buildEventPacket, buildIssuedPacket, type Event } from './events.js';
import type { JobLogs } from './job-logs.js';
import { formatKey } from './keys.js';

export interface ObjectReportOptions {
  /** How many objects of a kind are reported at once. Kinds are in lower case here. */
  concurrency: { byKind: Record<string, number>; others: number };
  /** If given, objects whose `choerodon.io/test` label names another platform are left out. */
  platformId?: string;
  jobLogs: JobLogs;
}

const WATCHED: Kind[] = [
  'Pod',
  'Deployment',
  'ReplicaSet',
  'StatefulSet',
  'DaemonSet',
  'Job',
  'CronJob',
  'Service',
  'Ingress',
  'ConfigMap',
  'Secret',
  'PersistentVolumeClaim',
  'Event',
];
/** An object with any of these labels is reported. */
const REPORTED_LABELS = [LABEL.release, LABEL.agent, LABEL.parentWorkload, LABEL.network];
/** The kinds whose reported objects are also listed by name. The platform drops its record of any that is not named. */
const LISTED: Kind[] = ['Pod', 'Service', 'ReplicaSet', 'StatefulSet'];
/** Helm keeps each revision in a Secret, which is large and of no interest. */
const FIELD_SELECTORS: Partial<Record<Kind, string>> = { Secret: 'type!=helm.sh/release.v1' };

/**
 * Reports objects as they change, until `signal` aborts. While the link is slow, only an object's newest state waits,
 * so memory is bounded by the number of objects.
 */
export class ObjectReporter {
  readonly #link: Link;
  readonly #options: ObjectReportOptions;
  readonly #signal: AbortSignal;
  readonly #queues = new Map<Kind, WorkQueue>();

  constructor(link: Link, options: ObjectReportOptions, signal: AbortSignal) {
    this.#link = link;
    this.#options = options;
    this.#signal = signal;
  }

  followNamespace(namespace: string, signal: AbortSignal): void {
    const { restricted } = getCluster(this.#link);
    for (const kind of WATCHED) {
      if (!restricted || kind !== 'PersistentVolumeClaim') this.#follow(kind, namespace, signal);
    }
  }

  followVolumes(): void {
    this.#follow('PersistentVolume', undefined, this.#signal);
  }

  #follow(kind: Kind, namespace: string | undefined, signal: AbortSignal): void {
    const { outbox, clusterId, log } = this.#link;
    const { platformId } = this.#options;
    const enqueue = (object: KubeObject, report: () => Promise<void> | void): void => {
      const { name, labels } = object.metadata;
      if (kind === 'PersistentVolume' && labels?.[LABEL.volume] !== `pv-cluster-${clusterId}`) return;
      if (platformId && (labels?.[LABEL.test] ?? platformId) !== platformId) return;
      this.#getQueue(kind).add(`${namespace}/${name}`, async () => {
        await outbox.waitForRoom(this.#signal);
        if (!signal.aborted) await report();
      });
    };
    void watchChanges<KubeObject>(getCluster(this.#link).deployer, toCollection(kind, namespace), {
      changed: (object) => enqueue(object, () => this.#reportChange(object)),
      deleted: (object) => {
        if (kind === 'Job') this.#options.jobLogs.forget(object);
        if (kind !== 'Event')
          enqueue(object, () => this.#put({ type: 'resource_delete', key: formatKey(object, false) }));
      },
      listed: (objects) => {
        if (!LISTED.includes(kind)) return;
        const resources = objects.filter(isReported).map(({ metadata }) => metadata.name);
        this.#put({ type: 'resource_sync', key: `env:${namespace}`, payload: { resourceType: kind, resources } });
      },
      fieldSelector: FIELD_SELECTORS[kind],
      signal,
      log,
    });
  }

  async #reportChange(object: KubeObject): Promise<void> {
    const { jobLogs } = this.#options;
    const { kind } = object;
    if (kind === 'Event') return this.#put(await buildEventPacket(this.#link, object as Event));
    if (isReported(object)) {
      this.#put({ type: 'resource_update', key: formatKey(object), payload: redactForPlatform(this.#link, object) });
    }
    if (kind === 'Secret') this.#put(await buildIssuedPacket(this.#link, object));
    if (kind === 'Pod') await jobLogs.onPod(object as Pod);
    if (kind === 'Job') await jobLogs.onJob(object);
  }

  #put(packet: Packet | undefined): void {
    if (packet) this.#link.outbox.putReport(packet);
  }

  #getQueue(kind: Kind): WorkQueue {
    const warn = (error: unknown, key: string): void => {
      if (!this.#signal.aborted) this.#link.log.warn(`cannot report ${kind} ${key}: ${errorMessage(error)}`);
    };
    const { byKind, others } = this.#options.concurrency;
    const queue = this.#queues.get(kind) ?? new WorkQueue(byKind[kind.toLowerCase()] ?? others, warn);
    this.#queues.set(kind, queue);
    return queue;
  }
}

function isReported({ metadata: { labels = {} } }: KubeObject): boolean {
  return REPORTED_LABELS.some((name) => name in labels);
}

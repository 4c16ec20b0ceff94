import { Writable } from 'node:stream';
import type { IJob } from 'kubernetes-models/batch/v1';
import { errorMessage, UserError } from '../../../errors/errors.js';
import type { KubeObject, Pod } from '../../../kube/types.js';
import { toCollection } from '../../kinds.js';
import { LABEL } from '../../labels.js';
import { getCluster, type Link, redactForPlatform } from '../context.js';
import type { PodAccess } from '../pod-access.js';
import { formatKey } from './keys.js';

export type Job = KubeObject & Pick<IJob, 'status'>;

export interface JobLogOptions {
  pods: PodAccess;
  maxBytes: number;
}

/** Sends the logs of releases' Jobs, hooks among them, and clears the Jobs away. */
export class JobLogs {
  readonly #link: Link;
  readonly #options: JobLogOptions;
  /** The Jobs whose log has been sent, by `namespace/name`, with the UID of the pod that it came from. */
  readonly #sent = new Map<string, string>();

  constructor(link: Link, options: JobLogOptions) {
    this.#link = link;
    this.#options = options;
  }

  /** A pod that succeeds is read at once: Helm may delete a hook the moment that its Job is complete. */
  async onPod(pod: Pod): Promise<void> {
    const { ownerReferences, labels, namespace } = pod.metadata;
    const job = ownerReferences?.find(({ kind }) => kind === 'Job');
    const release = labels?.[LABEL.jobRelease];
    if (!job || !release || pod.status?.phase !== 'Succeeded') return;
    await this.#send(
      { kind: 'Job', metadata: { name: job.name, namespace, labels: { [LABEL.release]: release } } },
      pod,
    );
  }

  async onJob(job: Job): Promise<void> {
    const { name, namespace = '', uid, labels, annotations, ownerReferences } = job.metadata;
    const releaseName = labels?.[LABEL.release];
    const hasEnded = job.status?.conditions?.some((c) => /^(?:Complete|Failed)$/.test(c.type) && c.status === 'True');
    if (!releaseName || !hasEnded) return;
    await this.#send(job, await this.#findLastPod(job));
    if (annotations?.['helm.sh/hook-delete-policy'] || ownerReferences?.length) return;
    // Helm may still be waiting to see it complete, so it goes when Helm is done. Other Jobs' reports do not wait.
    const { releases, deployer } = getCluster(this.#link);
    releases
      .runExclusively({ namespace, releaseName }, () => deployer.delete(toCollection('Job', namespace), name, uid))
      .catch((error) => this.#link.log.warn({ namespace }, `cannot delete Job ${name}: ${errorMessage(error)}`));
  }

  forget({ metadata }: KubeObject): void {
    this.#sent.delete(`${metadata.namespace}/${metadata.name}`);
  }

  /** Ends a release's Job early: sends its log so far, deletes it, and reports it as failed. */
  async abandon(namespace: string, name: string): Promise<void> {
    const { deployer, releases } = getCluster(this.#link);
    const jobs = toCollection('Job', namespace);
    const job = await deployer.find<Job>(jobs, name);
    const [releaseName, hook] = [job?.metadata.labels?.[LABEL.release], job?.metadata.annotations?.['helm.sh/hook']];
    if (!job || !(releaseName || hook)) throw new UserError(`no release in ${namespace} has a Job ${name}`);
    // Helm would wait for the deleted hook until its timeout.
    if (releaseName && hook) releases.interrupt({ namespace, releaseName }, `the hook ${name} was deleted`);
    await this.#send(job, await this.#findLastPod(job));
    await deployer.delete(jobs, name, job.metadata.uid);
    const payload = redactForPlatform(this.#link, { ...job, status: { ...job.status, failed: 1 } });
    this.#link.outbox.put({ type: 'resource_update', key: formatKey(job), payload });
  }

  async #findLastPod({ metadata: { namespace, uid } }: Job): Promise<Pod | undefined> {
    const pods = await getCluster(this.#link).deployer.list<Pod>(
      toCollection('Pod', namespace),
      `controller-uid=${uid}`,
    );
    const createdAt = ({ metadata }: Pod): number => Date.parse(metadata.creationTimestamp ?? '');
    return pods.sort((a, b) => createdAt(a) - createdAt(b)).at(-1);
  }

  async #send(job: KubeObject, pod: Pod | undefined): Promise<void> {
    const { namespace = '', name } = job.metadata;
    if (!pod || !this.#link.allowed.includes('logs') || this.#sent.get(`${namespace}/${name}`) === pod.metadata.uid)
      return;
    this.#sent.set(`${namespace}/${name}`, pod.metadata.uid);
    const { outbox } = this.#link;
    const payload = await this.#fetchLogTail(pod).catch((error) => `cannot read the log: ${errorMessage(error)}`);
    const packet = { type: 'helm_job_log', key: formatKey(job), payload };
    // Quotes, newlines and colours grow as JSON, and the Job is about to be deleted, so its log is cut until it fits.
    while (packet.payload && outbox.measureRoom(packet) < 0) {
      packet.payload = packet.payload.slice(Math.ceil(packet.payload.length / 10));
    }
    if (packet.payload.trim()) outbox.put(packet);
  }

  async #fetchLogTail({ metadata: { namespace, name: podName } }: Pod): Promise<string> {
    const { pods, maxBytes } = this.#options;
    let tail = Buffer.alloc(0);
    const out = new Writable({
      write(chunk: Buffer, _encoding, done): void {
        tail = Buffer.concat([tail, chunk]).subarray(-maxBytes);
        done();
      },
    });
    await (await pods.open({ namespace, podName }, 'log')).logs({ tailLines: maxBytes }, out, this.#link.signal);
    // The cut may have split a character.
    return tail.toString().replace(/^\uFFFD+/, '');
  }
}

import type { Logger } from 'pino';
import { errorMessage } from '../errors/errors.js';
import type { KubeObject } from '../kube/types.js';
import { listAndWatch } from '../kube/watch.js';
import { delayAfter } from '../time/backoff.js';
import { sleep } from '../time/timers.js';
import type { Collection, Deployer } from './deployer.js';
import type { Manifest } from './manifest.js';

export interface ChangeListener<T> {
  /** Each object at first, and then each new version. */
  changed(object: T): void;
  /** Only the type, name, namespace and labels are left of it. */
  deleted?(object: Manifest): void;
  /** The whole collection, first and after any gap. */
  listed?(objects: T[]): void;
  fieldSelector?: string;
  signal: AbortSignal;
  log: Logger;
}

/** A kind that the credential may not see, or that is not installed, is asked for seldom. */
const BACKOFF = { initialMs: 250, maxMs: 60_000, jitter: 0.25 };

/** Follows a collection until the signal aborts, and turns the gaps of a watch into changes too. Never rejects. */
export async function watchChanges<T extends KubeObject = Manifest>(
  deployer: Deployer,
  collection: Collection,
  listener: ChangeListener<T>,
): Promise<void> {
  const { fieldSelector, signal, log } = listener;
  const { apiVersion, kind, namespace } = collection;
  const known = new Map<string, Manifest>();
  const put = (object: T): void => {
    const { name, labels, resourceVersion } = object.metadata;
    if (known.get(name)?.metadata.resourceVersion === resourceVersion) return;
    known.set(name, { apiVersion, kind, metadata: { name, namespace, labels, resourceVersion } });
    listener.changed(object);
  };
  const drop = ({ metadata: { name } }: KubeObject): void => {
    const last = known.get(name);
    known.delete(name);
    if (last) listener.deleted?.(last);
  };
  const replace = (objects: T[]): void => {
    const names = new Set(objects.map(({ metadata }) => metadata.name));
    for (const [name, last] of known) if (!names.has(name)) drop(last);
    objects.forEach(put);
    listener.listed?.(objects);
  };
  const failed = (error: unknown, failures: number): void => {
    if (failures === 1 && !signal.aborted) log.warn({ namespace }, `cannot watch ${kind}: ${errorMessage(error)}`);
  };

  for (let failures = 1; !signal.aborted; failures += 1) {
    try {
      const path = await deployer.resolvePath(collection);
      const options = { signal, fieldSelector, periodSeconds: 300, backoff: BACKOFF };
      await listAndWatch(deployer.client, path, { replace, put, drop, failed }, options);
    } catch (error) {
      failed(error, failures);
      await sleep(delayAfter(failures, BACKOFF), signal);
    }
  }
}

import { errorMessage } from '../errors/errors.js';
import type { Pod } from '../kube/types.js';
import type { PodEvent } from '../pod-api/source.js';
import { getLogDirectory } from '../pods/logs/folders.js';
import { type Backoff, delayAfter } from '../time/backoff.js';
import { sleep } from '../time/timers.js';
import { COPIED } from './backend.js';
import { LogCollector } from './log-collector.js';
import { fitLabel, getOrigin, getPodUid } from './marks.js';
import type { ForwarderDeps } from './worker.js';

const RETRY: Backoff = { initialMs: 1000, maxMs: 60_000 };

/**
 * Removes what this node made for pods that `source` dropped while the agent was away. It tries until it has, and
 * never rejects.
 */
export async function removeOrphans(
  source: string,
  isKnown: (uid: string) => boolean,
  deps: ForwarderDeps,
): Promise<void> {
  const { backend, records, options, signal } = deps;
  const ofThisNode = { [backend.marks.nodeLabel]: fitLabel(options.node().name) };
  for (let failures = 1; !signal.aborted; failures++) {
    try {
      for (const resource of ['pods', ...COPIED] as const) {
        for (const object of await backend.list(resource, ofThisNode)) {
          const isOrphan = getOrigin(object)?.source === source && !isKnown(getPodUid(object, backend.marks));
          if (!isOrphan) continue;
          if (resource === 'pods') await collectLogs(object as Pod, deps);
          await backend.delete(resource, object);
        }
      }
      for (const uid of records.uids()) if (!isKnown(uid) && records.read(uid)?.source === source) records.remove(uid);
      return;
    } catch (error) {
      if (!signal.aborted) options.log.warn(`cannot remove what is left of deleted pods: ${errorMessage(error)}`);
      await sleep(delayAfter(failures, RETRY), signal);
    }
  }
}

/** A finished pod is dropped at once, often before its log is here. The backing pod then holds the only copy. */
function collectLogs(backing: Pod, { backend, rotator, options, signal }: ForwarderDeps): Promise<void> {
  const { namespace = '', name = '' } = getOrigin(backing) ?? {};
  const metadata = { namespace, name, uid: getPodUid(backing, backend.marks) };
  const folder = getLogDirectory(options.layout, { ...backing, metadata });
  return new Promise((onIdle) => {
    if (!rotator) return onIdle();
    const record = ({ message }: PodEvent): void => options.log.warn({ pod: name }, message);
    const collector = new LogCollector({ backend, folder, rotator, signal, record, onIdle, once: true });
    collector.update(backing);
    if (collector.idle) onIdle();
  });
}

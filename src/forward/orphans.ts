import { errorMessage } from '../errors/errors.js';
import { type Backoff, delayAfter } from '../time/backoff.js';
import { sleep } from '../time/timers.js';
import { COPIED } from './backend.js';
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
          if (isOrphan) await backend.delete(resource, object);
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

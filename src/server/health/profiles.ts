import { Session } from 'node:inspector/promises';
import { pipeline } from 'node:stream/promises';
import { getHeapSnapshot } from 'node:v8';
import { UserError } from '../../errors/errors.js';
import { sleep } from '../../time/timers.js';
import type { Route } from '../control/route.js';

const LONGEST_PROFILE_SECONDS = 600;

/**
 * V8's own formats, which Chrome's developer tools and speedscope open, at the paths of Go's pprof.
 * `/debug/pprof/heap` samples what is allocated and kept during the call, and shows only function names and sizes.
 */
export function profileRoutes(): Route[] {
  return [
    createSamplingRoute('/debug/pprof/profile', async (session, wait) => {
      await session.post('Profiler.enable');
      await session.post('Profiler.start');
      await wait();
      return (await session.post('Profiler.stop')).profile;
    }),
    createSamplingRoute('/debug/pprof/heap', async (session, wait) => {
      await session.post('HeapProfiler.startSampling');
      await wait();
      return (await session.post('HeapProfiler.stopSampling')).profile;
    }),
  ];
}

/** A snapshot holds every secret that the agent has read, so this route is for the control socket alone. */
export const heapSnapshotRoute: Route = {
  method: 'GET',
  path: '/debug/heap-snapshot',
  handle: ({ response }) => pipeline(getHeapSnapshot(), response),
};

/** V8 has one sampler of each kind. */
const busy = new Set<string>();

function createSamplingRoute(
  path: string,
  record: (session: Session, wait: () => Promise<void>) => Promise<object>,
): Route {
  return {
    method: 'GET',
    path,
    async handle({ query, signal }) {
      const seconds = Number(query.get('seconds') ?? 30);
      if (!(seconds > 0 && seconds <= LONGEST_PROFILE_SECONDS)) {
        throw new UserError(`seconds must be above 0 and at most ${LONGEST_PROFILE_SECONDS}`);
      }
      if (busy.has(path)) throw new UserError('another profile of this kind is being taken; wait for it to end');
      const session = new Session();
      session.connect();
      busy.add(path);
      try {
        return await record(session, () => sleep(seconds * 1000, signal));
      } finally {
        session.disconnect();
        busy.delete(path);
      }
    },
  };
}

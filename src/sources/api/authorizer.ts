import { hasStatus } from '../../kube/errors.js';
import { sleep } from '../../time/timers.js';

/** About two seconds in all. */
const PAUSES_MS = [0, 2, 5, 10, 25, 50, 100, 200, 500, 1000];

/**
 * Makes a request for something that a pod refers to. The Node authorizer learns of the pod by a watch of its own, and
 * this node can be faster; until it has caught up it answers 403, "no relationship found".
 */
export async function retryUntilAuthorized<T>(request: () => Promise<T>): Promise<T> {
  for (const pauseMs of PAUSES_MS) {
    try {
      return await request();
    } catch (error) {
      if (!hasStatus(error, 403) || !error.message.includes('no relationship found')) throw error;
      if (pauseMs > 0) await sleep(pauseMs);
    }
  }
  return request();
}

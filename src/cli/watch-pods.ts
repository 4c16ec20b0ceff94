import { createInterface } from 'node:readline';
import { UserError } from '../errors/errors.js';
import type { PodView } from '../pod-api/runner.js';
import type { ControlClient } from '../server/control/client.js';

/** Yields all the node's pods, and then each pod that changes. Fails when the agent stops. */
export async function* watchPods(agent: ControlClient): AsyncGenerator<PodView[]> {
  const input = await agent.stream('/pods/watch');
  try {
    for await (const line of createInterface({ input })) yield JSON.parse(line);
  } catch (cause) {
    throw new UserError('the connection to the agent was lost; has it stopped?', { cause });
  }
}

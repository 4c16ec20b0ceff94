import type { AgentStatus } from '../../agent/introspection.js';
import { UserError } from '../../errors/errors.js';
import { readDeletedPods } from '../../explain/deleted-pods.js';
import type { Explanation } from '../../explain/explain.js';
import { checkpointedViews, explainFromLogs, explainWithOutput } from '../../explain/stored.js';
import type { Layout } from '../../host/layout.js';
import type { PodView } from '../../pod-api/runner.js';
import { findNewest, listLogFolders } from '../../pods/logs/folders.js';
import { AgentNotRunning, ControlClient } from '../../server/control/client.js';
import { findPod, noSuchPod, type PodName, withName } from '../select-pod.js';

interface Knowledge {
  present: PodView[];
  /** The oldest first. */
  dropped: PodView[];
  /** What is wrong with the node itself, as a sentence. */
  trouble?: string;
  absence?: AgentNotRunning;
}

/** Explains a pod from the best source that knows it: the running agent, what agents have stored, or its logs alone. */
export async function explainPod(layout: Layout, wanted: PodName): Promise<Explanation> {
  const { present, dropped, trouble, absence } = await readStoredPods(layout);
  const view = findPod(wanted, present);
  if (view) {
    const explanation = await explainWithOutput(layout, view);
    if (trouble) explanation.notes.push(trouble);
    return explanation;
  }
  const departed = findPod(wanted, [...readDeletedPods(layout), ...dropped]);
  if (departed) return explainWithOutput(layout, departed);
  const folder = findNewest(withName(wanted, listLogFolders(layout.podLogs), (each) => each));
  if (folder) return explainFromLogs(folder);

  if (absence && present.length === 0) throw absence;
  const hint = trouble ?? 'A pod that waits for a scheduler is on no node yet; "kubectl describe pod" says why.';
  throw new UserError(`${noSuchPod(wanted, present).message}\n${hint}`);
}

async function readStoredPods(layout: Layout): Promise<Knowledge> {
  const agent = new ControlClient(layout.root);
  let trouble: string | undefined;
  try {
    const { notReady } = await agent.json<AgentStatus>('/status');
    trouble = notReady && `The node is not ready: ${notReady}`;
    // In this order, a pod that is dropped meanwhile is in at least one list.
    const present = await agent.json<PodView[]>('/pods');
    return { present, dropped: (await agent.json<PodView[]>('/pods/dropped')).reverse(), trouble };
  } catch (error) {
    const absence = error instanceof AgentNotRunning ? error : undefined;
    // An agent that is not ready may have no runner to ask.
    if (!absence && !trouble) throw error;
    trouble ??=
      'No agent is running, so this is how the last one left it. Nothing is started or restarted until "agent run".';
    return { present: checkpointedViews(layout), dropped: [], trouble, absence };
  }
}

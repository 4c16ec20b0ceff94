import type { AgentStatus } from '../../agent/introspection.js';
import { UserError } from '../../errors/errors.js';
import { readDeletedPods } from '../../explain/deleted-pods.js';
import type { Explanation } from '../../explain/explain.js';
import type { NodeNetwork } from '../../explain/node-network.js';
import { explainFromLogs, explainWithOutput, readCheckpointedViews } from '../../explain/stored.js';
import type { Layout } from '../../host/layout.js';
import type { PodView } from '../../pod-api/runner.js';
import { findNewest, listLogFolders } from '../../pods/logs/folders.js';
import { AgentNotRunning, ControlClient } from '../../server/control/client.js';
import { describeManifestFaults } from '../manifest-faults.js';
import { createNoSuchPodError, filterByName, findPod, type PodName } from '../select-pod.js';

interface KnownPods {
  present: PodView[];
  /** The oldest first. */
  dropped: PodView[];
  /** What is wrong with the node itself, as a sentence. */
  trouble?: string;
  absence?: AgentNotRunning;
  status?: AgentStatus;
}

/** Explains a pod from the best source that knows it: the running agent, what agents have stored, or its logs alone. */
export async function explainPod(configured: Layout, wanted: PodName, kubeconfig?: string): Promise<Explanation> {
  const agent = new ControlClient(configured.root);
  const { present, dropped, trouble, absence, status } = await gatherKnownPods(agent, configured);
  const layout = { ...configured, podLogs: status?.podLogsDir ?? configured.podLogs };
  let network: Promise<NodeNetwork | undefined> | undefined;
  const inspectNetwork = (): Promise<NodeNetwork | undefined> =>
    (network ??= agent.json<NodeNetwork>('/why/network').catch(() => undefined));
  // The manifest that was refused may be this pod's, or an edit of it.
  const refused = describeManifestFaults(status ?? {});
  const view = findPod(wanted, present);
  if (view) {
    const explanation = await explainWithOutput(layout, view, inspectNetwork);
    if (trouble) explanation.notes.push(trouble);
    if (!['api', 'play'].includes(view.source)) explanation.notes.push(...refused);
    return explanation;
  }
  const departed = findPod(wanted, [...readDeletedPods(layout), ...dropped]);
  const folder = departed
    ? undefined
    : findNewest(filterByName(wanted, listLogFolders(layout.podLogs), (each) => each));
  const past = await (departed
    ? explainWithOutput(layout, departed, inspectNetwork)
    : folder && explainFromLogs(folder));
  if (past) return { ...past, notes: [...past.notes, ...refused] };

  if (absence && present.length === 0) throw absence;
  const hasCluster = kubeconfig !== undefined || status?.modules.some(({ name }) => name === 'api');
  const hint = trouble ?? (hasCluster && (await askControlPlane(agent, wanted, status?.node, kubeconfig)));
  throw new UserError([createNoSuchPodError(wanted, present).message, ...refused, hint].filter(Boolean).join('\n'));
}

/** A node's own credential often may see only its own pods, so the user's is tried next. */
async function askControlPlane(
  agent: ControlClient,
  { namespace, name }: PodName,
  node: string | undefined,
  kubeconfig: string | undefined,
): Promise<string> {
  const known = !kubeconfig && (await agent.json<string | null>('/why/placement', { query: { namespace, name } }));
  if (known) return known;
  const [{ loadAdministratorEndpoint }, { KubeClient }, { locatePod }] = await Promise.all([
    import('../../join/administrator.js'),
    import('../../kube/client.js'),
    import('../../explain/elsewhere.js'),
  ]);
  const endpoint = await loadAdministratorEndpoint(kubeconfig).catch((error: unknown) => {
    if (kubeconfig) throw error;
  });
  return (
    (endpoint && (await locatePod(new KubeClient(endpoint), { namespace, name }, node))) ??
    'It may wait for a scheduler or be on another node. To learn which, give --kubeconfig a credential that may list pods.'
  );
}

async function gatherKnownPods(agent: ControlClient, layout: Layout): Promise<KnownPods> {
  let trouble: string | undefined;
  try {
    const status = await agent.json<AgentStatus>('/status');
    trouble = status.notReady && `The node is not ready: ${status.notReady}`;
    // In this order, a pod that is dropped meanwhile is in at least one list.
    const present = await agent.json<PodView[]>('/pods');
    return { present, dropped: (await agent.json<PodView[]>('/pods/dropped')).reverse(), trouble, status };
  } catch (error) {
    const absence = error instanceof AgentNotRunning ? error : undefined;
    // An agent that is not ready may have no runner to ask.
    if (!absence && !trouble) throw error;
    trouble ??=
      'No agent is running, so this is how the last one left it. Nothing is started or restarted until "agent run".';
    return { present: readCheckpointedViews(layout), dropped: [], trouble, absence };
  }
}

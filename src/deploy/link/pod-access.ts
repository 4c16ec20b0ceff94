// Logs and shells. Pods on this node are reached directly, since an API server cannot dial a node behind NAT.
import type { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { UserError } from '../../errors/errors.js';
import { apiPath } from '../../kube/paths.js';
import type { Pod } from '../../kube/types.js';
import { hasFinished } from '../../pod-api/pod.js';
import type { PodRunner } from '../../pod-api/runner.js';
import { remoteCommand } from '../../streams/client.js';
import { toWantedStreams } from '../../streams/command-protocol.js';
import type { ProcessStreams } from '../../streams/contract.js';
import type { Deployer } from '../deployer.js';
import { toCollection } from '../kinds.js';

export type LocalPods = Pick<PodRunner, 'list' | 'checkAccess' | 'logs' | 'exec'>;

export interface ContainerName {
  namespace: string;
  podName: string;
  /** The pod's first unless given. */
  containerName?: string;
}

export interface ContainerAccess {
  hasEnded: boolean;
  logs(options: LogChoice, out: Writable, signal: AbortSignal): Promise<void>;
  exec(command: string[], streams: ProcessStreams, signal: AbortSignal): Promise<number>;
}

type LogChoice = { follow?: boolean; previous?: boolean; tailLines?: number };

export class PodAccess {
  readonly #deployer: Deployer | undefined;
  readonly #local: () => LocalPods | undefined;

  constructor(deployer: Deployer | undefined, local: () => LocalPods | undefined) {
    this.#deployer = deployer;
    this.#local = local;
  }

  /** Fails unless the container exists and the deploy credential, if there is one, has the right to `use` it. */
  async open(name: ContainerName, use: 'log' | 'exec'): Promise<ContainerAccess> {
    const { namespace, podName } = name;
    const deployer = this.#deployer;
    const local = this.#local();
    const inCluster = await deployer?.find<Pod>(toCollection('Pod', namespace), podName);
    const view = local
      ?.list()
      .find(({ pod: { metadata } }) =>
        inCluster
          ? metadata.uid === inCluster.metadata.uid
          : metadata.namespace === namespace && metadata.name === podName,
      );
    const pod = inCluster ?? view?.pod;
    const hasEnded = hasFinished((view ?? pod)?.status);
    if (local && view) {
      const target = { podUid: view.pod.metadata.uid, container: findContainer(view.pod, name) };
      local.checkAccess(target.podUid, use === 'log' ? 'logs' : 'exec');
      if (deployer) await checkRight(deployer, name, use);
      return {
        hasEnded,
        logs: (options, out, signal) => local.logs(target, options, out, signal),
        exec: (command, streams, signal) => local.exec(target, command, streams, signal),
      };
    }
    if (!deployer || !pod) throw new UserError(`there is no pod ${podName} in namespace ${namespace}`);
    return { hasEnded, ...openViaApi(deployer, name, findContainer(pod, name)) };
  }
}

function findContainer({ spec }: Pod, { podName, containerName }: ContainerName): string {
  const names = [spec.containers, spec.initContainers ?? [], spec.ephemeralContainers ?? []].flat().map((c) => c.name);
  const found = names.find((name) => !containerName || name === containerName);
  if (found) return found;
  throw new UserError(`pod ${podName} has no container ${containerName}; it has ${names.join(', ')}`);
}

/** Local access bypasses the API server, so this asks it whether the deploy credential has the right. */
async function checkRight(deployer: Deployer, { namespace, podName }: ContainerName, use: string): Promise<void> {
  const verb = use === 'log' ? 'get' : 'create';
  const resourceAttributes = { namespace, verb, resource: 'pods', subresource: use, name: podName };
  const { status } = await deployer.client.create<{ status: { allowed: boolean } }>(
    apiPath('authorization.k8s.io/v1', 'selfsubjectaccessreviews'),
    { spec: { resourceAttributes } },
    { signal: deployer.signal },
  );
  if (!status.allowed) throw new UserError(`the deploy credential may not ${verb} pods/${use} in ${namespace}`);
}

function openViaApi({ client }: Deployer, name: ContainerName, container: string): Omit<ContainerAccess, 'hasEnded'> {
  const path = (use: string): string => apiPath('v1', 'pods', name.namespace, name.podName, use);
  return {
    async logs(options, out, signal): Promise<void> {
      const log = await client.stream(path('log'), { query: { container, ...options }, signal });
      await pipeline(log, out, { end: false, signal });
    },
    exec(command, streams, signal): Promise<number> {
      const query = { container, command, ...toWantedStreams(streams) };
      return remoteCommand((headers) => client.upgrade(path('exec'), { query, headers, signal }), streams, signal);
    },
  };
}

// The nodes that are measured. Each starts fresh, is the only one running, and leaves nothing behind.
import { execFileSync } from 'node:child_process';
import { dirname, join } from 'node:path';
import { apiPath } from '../../src/kube/paths.js';
import { runCommand, startAgent } from '../support/agent.js';
import { startContainerd } from '../support/containerd.js';
import type { ControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { startKubelet } from '../support/kubelet.js';
import { newKeyData } from '../support/kuscia.js';
import { startLiteDomain } from '../support/lite-domain.js';
import { nodeIp } from '../support/sandbox.js';

export interface Node {
  namespace: string;
  root?: string;
  stop(): Promise<unknown>;
}

export type StartNode = (cluster: ControlPlane, name: string) => Promise<Node>;

export const MACHINE_IMAGE = 'machine:1';
/** The port of the one service that a domain's tasks may reach. */
export const SERVICE_PORT = 8071;
const MAX_PODS = 1000;
const DATA_FILES = 2000;

const configFile = (settings: object) => join(temporaryFolder({ config: JSON.stringify(settings) }), 'config');

/** Like kubelet, it serves the kubelet API and a health port. */
export async function agent(cluster: ControlPlane, name: string, runtime?: object): Promise<Node> {
  const config = configFile({
    node: { name, ip: nodeIp, maxPods: MAX_PODS },
    cluster: { kubeconfig: cluster.node(name).kubeconfig },
    kubeletApi: { clientCaFile: cluster.ca.certFile },
    runtime,
  });
  const started = await startAgent(['--config', config, '--health-listen', '10248']);
  return { namespace: await cluster.namespace(), stop: () => started.stop() };
}

export const agentOnContainerd: StartNode = async (cluster, name) => {
  const containerd = await startContainerd();
  const node = await agent(cluster, name, { kind: 'containerd', containerd: containerd.endpoint });
  return { ...node, stop: () => node.stop().then(() => containerd.close()) };
};

/** The agent as the node of a Kuscia lite domain. If it is sealed, every app has SecretFlow's usual grants. */
export function domainAgent(sealed: boolean, uid = 0): StartNode {
  return async (cluster, name) => {
    const { gateway } = await startLiteDomain(cluster, name);
    gateway.intercept = undefined;
    const config = configFile({
      mode: 'lite',
      domainID: name,
      domainKeyData: await newKeyData(),
      runtime: 'runp',
      capacity: { cpu: 8, memory: '8Gi', storage: '10Gi' },
      agent: { node: { nodeName: name } },
      skiff: {
        node: { ip: nodeIp },
        pods: { clusterDns: [nodeIp] },
        policy: { sealed },
        images: { builtin: [{ name: MACHINE_IMAGE }] },
      },
    });
    const tables = Array.from({ length: DATA_FILES }, (_, index) => [`var/storage/data/${index}.csv`, `${index}\n`]);
    const root = temporaryFolder(Object.fromEntries(tables));
    const user = { uid, gid: uid };
    execFileSync('chown', ['-R', `${uid}:${uid}`, root, dirname(config)]);
    const started = await startAgent(['--config', config, '--gateway', gateway.address], { root, ...user });
    if (sealed) {
      const grants = ['--peer', '*', '--read', 'data', '--create', 'data', '--reach', `datamesh:${SERVICE_PORT}`];
      const result = await runCommand(
        ['approve', '--root-dir', root, '--config', config, '--images', '*', '--yes', ...grants],
        user,
      );
      if (result.failed) throw new Error(String(result.stderr));
    }
    return { namespace: name, root, stop: () => started.stop().then(() => gateway.close()) };
  };
}

/** On containerd, and at its best: no rate limit is within reach, and pulls are not serial. */
export const kubelet: StartNode = async (cluster, name) => {
  const containerd = await startContainerd();
  const folder = temporaryFolder();
  const config = configFile({
    apiVersion: 'kubelet.config.k8s.io/v1beta1',
    kind: 'KubeletConfiguration',
    containerRuntimeEndpoint: `unix://${containerd.endpoint}`,
    authentication: { x509: { clientCAFile: cluster.ca.certFile } },
    maxPods: MAX_PODS,
    kubeAPIQPS: 5000,
    kubeAPIBurst: 5000,
    eventRecordQPS: 0,
    registryPullQPS: 0,
    serializeImagePulls: false,
    // The rest lets it run on a developer's machine, or in a container.
    failSwapOn: false,
    oomScoreAdj: 0,
    makeIPTablesUtilChains: false,
    imageGCHighThresholdPercent: 100,
    evictionHard: { 'memory.available': '100Mi' },
  });
  const program = startKubelet([
    `--config=${config}`,
    `--kubeconfig=${cluster.node(name).kubeconfig}`,
    `--hostname-override=${name}`,
    `--node-ip=${nodeIp}`,
    `--root-dir=${folder}/root`,
    `--cert-dir=${folder}/pki`,
  ]);
  await program.waitUntil('to register', () => cluster.client.get(apiPath('v1', 'nodes', undefined, name)));
  return { namespace: await cluster.namespace(), stop: () => program.stop().then(() => containerd.close()) };
};

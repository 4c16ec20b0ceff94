// The nodes that the plugins are tried on, and what the tests do with them.
import { chmodSync } from 'node:fs';
import { join } from 'node:path';
import { apiPath } from '../../src/kube/paths.js';
import { agentProgram, TestAgent } from '../support/agent.js';
import { type Containerd, startContainerd } from '../support/containerd.js';
import type { ControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { startKubelet } from '../support/kubelet.js';
import { freePort } from '../support/ports.js';
import { findProgram, type Program } from '../support/programs.js';
import { nodeIp } from '../support/sandbox.js';

export const IMAGE = 'localhost/busybox:1';
export const MODEL_IMAGE = 'localhost/model:1';

const images = {
  [IMAGE]: busyboxImage(),
  [MODEL_IMAGE]: busyboxImage(
    {},
    [{ path: 'model/weights', content: 'old' }],
    [{ path: 'model/weights', content: '42' }],
  ),
};

export interface TestNode {
  name: string;
  kubeletDir: string;
  /** Stands for every NFS server's `/`. Its file `mounts` has the arguments of each mount. */
  exports: string;
  /** A kubelet's node can be started with `agent kubelet` in its place. */
  start(program?: 'kubelet' | 'agent'): Promise<unknown>;
  kill(): Promise<unknown>;
  close(): Promise<unknown>;
  output(): string;
}

/** The machine need not have NFS: this `mount` binds a folder in the place of an export. */
function fakeNfs() {
  const exports = temporaryFolder();
  const folder = temporaryFolder({
    mount: `#!/bin/bash
      [[ $2 == nfs ]] || exec ${findProgram('mount')} "$@"
      echo "$*" >>${exports}/mounts
      source=\${*: -2:1}
      exec ${findProgram('mount')} --bind "${exports}\${source##*:}" "\${*: -1}"`,
  });
  chmodSync(join(folder, 'mount'), 0o755);
  return { exports, env: { PATH: `${folder}:${process.env.PATH}` } };
}

async function startLoadedContainerd(): Promise<Containerd> {
  const containerd = await startContainerd();
  await containerd.load(images);
  return containerd;
}

export async function startAgentNode(cluster: ControlPlane, runtime: 'process' | 'containerd'): Promise<TestNode> {
  const { exports, env } = fakeNfs();
  const containerd = runtime === 'containerd' ? await startLoadedContainerd() : undefined;
  const flags = ['--node-name', runtime, '--node-ip', nodeIp, '--kubeconfig', cluster.node(runtime).kubeconfig];
  if (containerd) flags.push('--runtime', 'containerd', '--containerd', containerd.endpoint);
  const agent = new TestAgent(flags, { env });
  if (!containerd) await agent.cli('image', 'load', '-i', archiveFile(images));
  await agent.start();
  return {
    name: runtime,
    kubeletDir: join(agent.root, 'var/kubelet'),
    exports,
    start: () => agent.start(),
    kill: () => agent.stop('SIGKILL'),
    close: () => agent.stop('SIGKILL').then(() => containerd?.close()),
    output: () => agent.output(),
  };
}

export async function startKubeletNode(cluster: ControlPlane, name = 'kubelet'): Promise<TestNode> {
  const { exports, env } = fakeNfs();
  const containerd = await startLoadedContainerd();
  const kubeletDir = temporaryFolder();
  const healthzPort = await freePort();
  const folder = temporaryFolder();
  const config = temporaryFolder({
    config: JSON.stringify({
      apiVersion: 'kubelet.config.k8s.io/v1beta1',
      kind: 'KubeletConfiguration',
      containerRuntimeEndpoint: `unix://${containerd.endpoint}`,
      authentication: { x509: { clientCAFile: cluster.ca.certFile } },
      nodeStatusUpdateFrequency: '1s',
      // The rest lets it run in a container, and beside other tests' kubelets.
      port: await freePort(),
      healthzPort,
      podLogsDir: join(folder, 'logs'),
      volumePluginDir: join(folder, 'volume-plugins'),
      cgroupsPerQOS: false,
      enforceNodeAllocatable: [],
      failSwapOn: false,
      oomScoreAdj: 0,
      makeIPTablesUtilChains: false,
      imageGCHighThresholdPercent: 100,
      evictionHard: { 'memory.available': '100Mi' },
    }),
  });
  const flags = [
    `--config=${config}/config`,
    `--kubeconfig=${cluster.node(name).kubeconfig}`,
    `--hostname-override=${name}`,
    `--node-ip=${nodeIp}`,
    `--root-dir=${kubeletDir}`,
    `--cert-dir=${folder}/pki`,
  ];

  let program: Program;
  const start = async (which = 'kubelet') => {
    const command = which === 'agent' ? [process.execPath, agentProgram, 'kubelet'] : ['kubelet'];
    program = startKubelet(flags, { command, ownFolder: kubeletDir, env });
    await program.waitUntil('to be ready', async () => {
      const { status } = await cluster.client.get<any>(apiPath('v1', 'nodes', undefined, name));
      return status.conditions.at(-1).status === 'True' && (await fetch(`http://127.0.0.1:${healthzPort}/healthz`)).ok;
    });
  };
  await start();
  return {
    name,
    kubeletDir,
    exports,
    start,
    kill: () => program.stop(),
    close: () => program.stop().then(() => containerd.close()),
    output: () => program.output(),
  };
}

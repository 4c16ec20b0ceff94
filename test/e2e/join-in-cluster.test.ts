import { join } from 'node:path';
import { decodeData } from '../../src/join/fleet.js';
import { writeImageArchive } from '../../src/join/image/archive.js';
import { apiPath } from '../../src/kube/paths.js';
import type { Node, Secret } from '../../src/kube/types.js';
import { startAgent } from '../support/agent.js';
import { startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { busyboxImage } from '../support/images.js';
import { invite, startRegistrar, submitScript } from '../support/joining.js';
import { startRegistry } from '../support/registry.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite(
  'root',
  'docker-registry',
  'busybox',
  'kubectl',
  'kube-controller-manager',
  'kube-scheduler',
  ...controlPlane,
);

test("a manifest applied to a second cluster starts the agent's own image, which joins the first and runs a pod", async (t) => {
  const archive = join(temporaryFolder(), 'agent.tar');
  const controllers = ['deployment', 'replicaset', 'root-ca-cert-publisher'];
  const [first, second, registry] = await Promise.all([
    startControlPlane(),
    startControlPlane({ controllers, scheduler: true }),
    startRegistry(),
    writeImageArchive(archive, 'skiff-agent:test'),
  ]);
  t.teardown(() => Promise.all([first.close(), second.close(), registry.close()]));
  const [registrar, host] = await Promise.all([
    startRegistrar(first),
    startAgent(['--kubeconfig', second.node('host').kubeconfig, '--node-name', 'host']),
  ]);
  t.teardown(() => Promise.all([registrar.stop(), host.stop()]));

  const namespace = await first.namespace();
  // No proxy serves the second cluster's service address, and no controller takes a new node's taint away.
  const flags = `--image skiff-agent:test --toleration node.kubernetes.io/not-ready
    --env KUBERNETES_SERVICE_HOST=127.0.0.1 --env KUBERNETES_SERVICE_PORT=${new URL(second.url).port}`;
  const [manifest, loaded] = await Promise.all([
    invite(first, namespace, 'remote', ...flags.split(/\s+/)),
    host.cli('image', 'load', '-i', archive),
  ]);
  t.is(loaded.exitCode, 0, String(loaded.stderr));
  await second.kubectl(['apply', '-f', manifest]);

  try {
    const nodes = async () => (await first.client.get<{ items: Node[] }>(apiPath('v1', 'nodes'))).items[0];
    const { name } = (await waitFor('the node to join', nodes, { seconds: 120, everyMs: 200 })).metadata;
    const task = await submitScript(first, namespace, name, await registry.push('busybox:1', busyboxImage()), 'exit 7');
    await waitForValue(async () => (await task())?.containerStatuses?.[0]?.state?.terminated?.exitCode, 7);
    const secrets = await second.client.get<{ items: Secret[] }>(apiPath('v1', 'secrets', 'cattle-fleet-system'));
    t.like(secrets.items.map(decodeData), [{ clusterName: name, clusterNamespace: namespace }, undefined]);

    await second.kubectl(['scale', 'deployment/fleet-agent', '--namespace=cattle-fleet-system', '--replicas=0']);
    await waitForValue(async () => (await second.client.get<any>(apiPath('v1', 'pods'))).items, []);
  } catch (error) {
    const pod = /fleet-agent-\S+/.exec(String((await host.cli('pods')).stdout))?.[0] ?? 'fleet-agent';
    t.log(host.output().slice(-3000), (await host.cli('logs', pod)).stdout);
    throw error;
  }
});

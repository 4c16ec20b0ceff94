// What `agent why` says of pods from an API server, on a node with a node's own rights.
import { apiPath } from '../../src/kube/paths.js';
import { runCommand, TestAgent } from '../support/agent.js';
import { type ControlPlane, startControlPlane } from '../support/control-plane.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { suite } from '../support/suite.js';
import { waitFor } from '../support/wait.js';

const test = suite('root', 'busybox', 'etcd', 'kube-apiserver', 'kube-scheduler');
let plane: ControlPlane;
let agent: TestAgent;

const create = (name: string, script: string, container = {}, spec: object = { nodeName: 'here' }) =>
  plane.client.create(apiPath('v1', 'pods', 'default'), {
    metadata: { name },
    spec: {
      restartPolicy: 'Never',
      containers: [{ name: 'main', image: 'box:1', command: ['sh', '-c', script], ...container }],
      ...spec,
    },
  });

/** Resolves with the answer once it matches. */
const says = (name: string, pattern: RegExp) =>
  waitFor(
    `${pattern} to be said`,
    async () => {
      const env = { KUBECONFIG: plane.admin.kubeconfig };
      const { stdout, stderr } = await runCommand(['why', name, '--root-dir', agent.root], { env });
      if (pattern.test(stdout + stderr)) return stdout + stderr;
      throw new Error(stdout + stderr);
    },
    { everyMs: 300 },
  );

test.before(async () => {
  plane = await startControlPlane({ scheduler: true });
  agent = new TestAgent(['--kubeconfig', plane.node('here').kubeconfig, '--node-name', 'here']);
  await agent.cli('image', 'load', '-i', archiveFile({ 'box:1': busyboxImage() }));
  await agent.start();
});

test.after.always(async () => {
  await agent?.stop();
  await plane?.close();
});

test.serial("a Service's address with no kube-proxy", async (t) => {
  const { spec } = await plane.client.create<any>(apiPath('v1', 'services', 'default'), {
    metadata: { name: 'db' },
    spec: { ports: [{ port: 5432 }] },
  });
  // It prints what a client would, so that nothing is sent to that address.
  await create('client', `echo "nc: can't connect to remote host (${spec.clusterIP}): Connection timed out"; false`);
  t.notRegex(await says('client', /address of the Service default\/db, and no kube-proxy/), /program's own/);
});

test.serial("a cluster's name with no --cluster-dns, and a name that is not the cluster's", async (t) => {
  await create('lookup', `echo "wget: bad address 'db.default.svc:5432'"; false`);
  await create('outside', `echo "wget: bad address 'example.org'"; false`);
  await says('lookup', /db.default.svc does not resolve, because this node has no --cluster-dns/);
  t.notRegex(await says('outside', /Check the system error/), /cluster-dns|program's own/);
});

test.serial('memory: 128m', async (t) => {
  await create('milli', 'true', { resources: { limits: { memory: '128m' } } });
  t.regex(await says('milli', /128m is 0.128 bytes/), /Write 128Mi\./);
});

test.serial('an unschedulable pod, and one that is bound elsewhere', async (t) => {
  await create('picky', 'true', {}, { nodeSelector: { gpu: 'yes' } });
  await create('away', 'true', {}, { nodeName: 'there' });
  await says('picky', /default\/picky is unschedulable: 0\/1 nodes are available/);
  await says('away', /default\/away is bound to another node, there/);
  const { exitCode, stderr } = await runCommand(['why', 'away', '--root-dir', agent.root], {
    env: { KUBECONFIG: '/none' },
  });
  t.is(exitCode, 1);
  t.regex(stderr, /give --kubeconfig a credential that may list pods/);
});

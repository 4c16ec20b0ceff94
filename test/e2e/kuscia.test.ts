// One lite domain per runtime, side by side under one master. runk's pods run on a Skiff node of a second cluster.
import { existsSync, readFileSync } from 'node:fs';
import { machine } from 'node:os';
import { join } from 'node:path';
import { apiPath } from '../../src/kube/paths.js';
import { logTail } from '../../src/pods/logs/read.js';
import { startAgent, TestAgent } from '../support/agent.js';
import { containerdNeeds, startContainerd } from '../support/containerd.js';
import { startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { ALLOCATED_PORTS, CLUSTER_DEFINE, deployment, newKeyData, task } from '../support/kuscia.js';
import { engineImage, startLiteDomain } from '../support/lite-domain.js';
import { freePort } from '../support/ports.js';
import { startRegistry } from '../support/registry.js';
import { controlPlane, nodeIp, suite } from '../support/suite.js';
import { waitFor } from '../support/wait.js';

const test = suite(...controlPlane, ...containerdNeeds, 'kube-scheduler', 'docker-registry', 'htpasswd');
const RUNTIMES = ['runp', 'runc', 'runk'];
const login = { username: 'alice', password: 'open sesame' };
const domains: Record<string, any> = {};
let master, backing, backingNode, containerd, registry, image;

test.before(async () => {
  // No controller runs to lift the taint that this plugin puts on new nodes.
  const apiServerArgs = ['--disable-admission-plugins=TaintNodesByCondition'];
  [master, backing, containerd, registry] = await Promise.all([
    startControlPlane({ apiServerArgs }),
    startControlPlane({ apiServerArgs, scheduler: true }),
    startContainerd(),
    startRegistry({ login }),
  ]);
  image = engineImage();
  await registry.push('sf/engine:1', image);
  await backing.namespace('tasks');
  const settings = JSON.stringify({
    node: { name: 'host' },
    cluster: { kubeconfig: backing.node('host').kubeconfig },
    kubeletApi: { clientCaFile: backing.ca.certFile, port: await freePort() },
    images: { registries: [{ host: registry.host, ...login }] },
  });
  backingNode = await startAgent(['--config', join(temporaryFolder({ settings }), 'settings')]);
  await Promise.all(RUNTIMES.map(startDomain));
});

test.after.always(async () => {
  await Promise.all([backingNode, ...Object.values(domains).map(({ agent }) => agent)].map((agent) => agent?.stop()));
  for (const { lite } of Object.values(domains)) lite.gateway.close();
  await Promise.all([master, backing, containerd, registry].map((part) => part?.close()));
});

async function startDomain(runtime) {
  const lite = await startLiteDomain(master, runtime);
  const root = temporaryFolder({
    'kuscia.yaml': `
mode: lite
domainID: ${runtime}
domainKeyData: ${await newKeyData()}
runtime: ${runtime}
runk: {namespace: tasks, kubeconfigFile: ${backing.admin.kubeconfig}, enableLogging: true}
capacity: {cpu: 8, memory: 8Gi, storage: 10Gi}
skiff: {policy: {sealed: false}}
agent:
  node: {nodeName: ${runtime}-node}
  provider: {cri: {remoteRuntimeEndpoint: "unix://${containerd.endpoint}"}}
  plugins:
    - {name: cert-issuance, config: {spareKeys: 2}}
    - {name: env-import, config: {envList: [{envs: [{name: IMPORTED, value: 1.10}]}]}}`,
  });
  const flags = ['--config', join(root, 'kuscia.yaml'), '--gateway', lite.gateway.address];
  const env = {
    REGISTRY_ENDPOINT: `${registry.host}/sf`,
    REGISTRY_USERNAME: login.username,
    REGISTRY_PASSWORD: login.password,
  };
  domains[runtime] = { lite, flags, agent: new TestAgent(flags, { root, env }) };
  await domains[runtime].agent.start();
}

const nodeOf = (runtime) => master.client.find(apiPath('v1', 'nodes', undefined, `${runtime}-node`));

/** Creates a workload in a domain, and gives the means to follow its pod. */
async function submit(runtime, make, workload, change = (_pod) => {}) {
  const { agent } = domains[runtime];
  const { pod, configMaps } = make({ ...workload, namespace: runtime, nodeName: `${runtime}-node` });
  change(pod);
  for (const configMap of configMaps) await master.client.create(apiPath('v1', 'configmaps', runtime), configMap);
  const { name, uid } = (await master.client.create(apiPath('v1', 'pods', runtime), pod)).metadata;
  const path = apiPath('v1', 'pods', runtime, name);
  const logFile = join(agent.root, `var/stdout/pods/${runtime}_${name}_${uid}/secretflow/0.log`);
  const log = () => logTail(logFile, { lines: 1000, bytes: 1 << 20 });
  return {
    name,
    log,
    logged: (text) => waitFor(`${text} in ${logFile}`, async () => (await log()).includes(text)),
    async reaches(phase) {
      let status;
      await agent
        .waitUntil(`${name} to be ${phase}`, async () => {
          ({ status } = await master.client.get(path));
          return [phase, 'Failed'].includes(status.phase);
        })
        .catch(() => {});
      if (status.phase !== phase) throw new Error(`${JSON.stringify(status)}\n${await log()}\n${agent.output()}`);
      return status;
    },
    async remove() {
      await master.client.delete(path);
      await agent.waitUntil(`${name} to be gone`, async () => !(await master.client.find(path)));
    },
  };
}

for (const runtime of RUNTIMES) {
  test(`${runtime}: the Node is as Kuscia's controllers expect it`, async (t) => {
    const node = await nodeOf(runtime);
    t.like(node, {
      metadata: {
        labels: {
          'kuscia.secretflow/namespace': runtime,
          'kuscia.secretflow/runtime': runtime,
          'kubernetes.io/arch': machine(),
        },
      },
      spec: { taints: [{ key: 'kuscia.secretflow/agent', value: 'v1', effect: 'NoSchedule' }] },
      status: {
        addresses: [{ type: 'InternalIP', address: nodeIp }],
        allocatable: { cpu: '8', memory: runtime === 'runk' ? '8Gi' : '7692Mi', pods: '500', storage: '10Gi' },
      },
    });
    const condition = (wanted) => node.status.conditions.find(({ type }) => type === wanted);
    t.like(condition('Ready'), { status: 'True', reason: 'AgentReady' });
    t.is(condition('Kernel-Params') === undefined, runtime === 'runk');
    const settings = apiPath('v1', 'configmaps', runtime, 'domain-config');
    await waitFor('the public key', async () => (await master.client.get(settings)).data['domain-public-key']);
  });

  test(`${runtime}: a task gets its file and variables, and its log outlives it`, async (t) => {
    const script = 'cat kuscia/task-config.conf; echo ---; env; echo done';
    const pod = await submit(runtime, task, { name: 'psi-7f3a', script }, ({ metadata }) => {
      metadata.annotations['kuscia.secretflow/image-id'] = image.id;
    });
    await pod.reaches('Succeeded');
    await pod.remove();
    // A finished pod leaves the API at once, while runk may still be copying its log.
    await pod.logged('\ndone\n');
    const [file, variables] = (await pod.log()).split('---\n');
    t.deepEqual(JSON.parse(file), {
      task_id: 'psi-7f3a',
      task_input_config: '{"op":"psi"}',
      task_cluster_def: CLUSTER_DEFINE,
      allocated_ports: ALLOCATED_PORTS,
    });
    t.like(Object.fromEntries(variables.split('\n').map((line) => line.split('='))), {
      KUSCIA_PORT_SPU_NUMBER: '20001',
      CONTAINER_CPU_LIMIT: '2',
      CONTAINER_MEM_LIMIT: '256Mi',
      IMPORTED: '1.10',
      SERVER_CERT_FILE: 'kuscia/certs/server.crt',
      TASK_ID: undefined,
      REGISTRY_PASSWORD: undefined,
    });
    t.regex(variables, /done\n$/);
  });

  test(`${runtime}: a task and a deployment's pod complete mutual TLS`, async (t) => {
    const port = await freePort();
    const tls = (role) =>
      `-cert $${role}_CERT_FILE -key $${role}_PRIVATE_KEY_FILE -CAfile $TRUSTED_CA_FILE -verify_return_error`;
    const server = await submit(
      runtime,
      deployment,
      {
        name: 'serving',
        template: '{{{.INPUT_CONFIG.model}}} on {{{.ALLOCATED_PORTS.ports[name=spu].port}}}\n',
        script: `exec openssl s_server -accept ${port} -Verify 1 -WWW ${tls('SERVER')}`,
      },
      ({ spec }) => {
        // runk passes a relative path on, and the other cluster's node starts it from /, as kubelet does.
        if (runtime === 'runk') spec.containers[0].volumeMounts[0].mountPath = '/app/kuscia/serving.conf';
      },
    );
    const { podIP } = await server.reaches('Running');
    const connect = `openssl s_client -quiet -connect ${podIP}:${port} -verify_hostname serving.${runtime}.svc ${tls('CLIENT')}`;
    const script = `for try in $(seq 100); do echo 'GET /kuscia/serving.conf HTTP/1.0' | ${connect} | grep m1 && exit; sleep 0.2; done; exit 1`;
    const client = await submit(runtime, task, { name: 'caller', script });
    await client.reaches('Succeeded');
    await client.logged('m1 on 20001');
    await server.logged('caller-0');

    const { agent } = domains[runtime];
    t.regex((await agent.cli('logs', server.name)).stdout, /caller-0/);
    t.like(await agent.cli('exec', server.name, '--', 'sh', '-c', 'cat kuscia/serving.conf; exit 3'), {
      stdout: 'm1 on 20001',
      stderr: '',
      exitCode: 3,
    });
    await Promise.all([server.remove(), client.remove()]);
  });

  test(`${runtime}: the strict policy refuses a way to the domain's key`, async (t) => {
    const pod = await submit(runtime, task, { name: 'nosy' }, ({ spec }) => {
      spec.volumes.push({ name: 'certs', hostPath: { path: join(domains[runtime].agent.root, 'var/certs') } });
    });
    t.like(await pod.reaches('Failed'), { reason: 'Forbidden' });
    await pod.remove();
  });
}

for (const runtime of ['runp', 'runc']) {
  test(`${runtime}: tasks share var/storage, and have no raw sockets on the node's network`, async (t) => {
    const data = join(domains[runtime].agent.root, 'var/storage/data');
    const script = `grep CapEff /proc/self/status > ${data}/capabilities; cat /etc/resolv.conf > ${data}/resolver`;
    const pod = await submit(runtime, task, { name: 'writer', script });
    await pod.reaches('Succeeded');
    const hasNetRaw = (BigInt(`0x${readFileSync(join(data, 'capabilities'), 'utf8').slice(7).trim()}`) >> 13n) & 1n;
    t.is(hasNetRaw, runtime === 'runc' ? 1n : 0n);
    t.true(existsSync(join(data, 'resolver')));
    const { items } = await master.client.get(apiPath('v1', 'events', runtime));
    t.deepEqual(
      items.filter(({ type, involvedObject }) => type === 'Warning' && involvedObject.name === pod.name),
      [],
    );
    await pod.remove();
  });

  test(`${runtime}: an image that is not the pinned one fails the task`, async (t) => {
    const pod = await submit(runtime, task, { name: 'pinned' }, ({ metadata }) => {
      metadata.annotations['kuscia.secretflow/image-id'] = `sha256:${'0'.repeat(64)}`;
    });
    t.like(await pod.reaches('Failed'), { reason: 'Reject' });
    await pod.remove();
  });
}

test('a second agent is refused the name that the first is renewing', async (t) => {
  const { flags, agent } = domains.runp;
  const second = new TestAgent(flags).launch();
  t.not(await second.exited(), 0);
  t.regex(second.output(), new RegExp(`process ${agent.pid}`));
});

// It stops the agents, so it must come after all the others.
test.after('no call was refused, cut watches were resumed, and a Node with pods is kept at exit', async (t) => {
  const waiting = await submit('runk', task, { name: 'long', script: 'sleep 600' });
  await waiting.reaches('Running');
  for (const runtime of RUNTIMES) {
    const { agent, lite } = domains[runtime];
    await waitFor('an idle watch to be cut', () => lite.cuts > 0);
    t.is(await agent.stop(), 0);
    t.deepEqual(
      lite.gateway.calls.filter(({ status }) => status === 403).map(({ method, path }) => `${method} ${path}`),
      [],
    );
    t.deepEqual([...new Set(lite.gateway.calls.map(({ headers }) => headers.host))], ['apiserver.master.svc']);
  }
  t.is(await nodeOf('runp'), undefined);
  for (const runtime of ['runc', 'runk']) {
    const { spec, status } = await nodeOf(runtime);
    t.true(spec.unschedulable);
    t.like(
      status.conditions.find(({ type }) => type === 'Ready'),
      { status: 'False', reason: 'AgentExit' },
    );
  }

  await domains.runk.agent.start();
  t.falsy((await nodeOf('runk')).spec.unschedulable);
  await waiting.remove();
  for (const resource of ['pods', 'configmaps', 'secrets']) {
    t.deepEqual((await backing.client.get(apiPath('v1', resource, 'tasks'))).items, []);
  }
});

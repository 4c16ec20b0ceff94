// A sealed domain's node: what waits, what runs, and what its control plane is told. Each test has apps of its own.
import { chownSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { runCommand } from '../support/agent.js';
import { containerdNeeds, startContainerd } from '../support/containerd.js';
import { startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { busyboxImage } from '../support/images.js';
import { callKubelet } from '../support/kubelet-api.js';
import { appImage, deployment } from '../support/kuscia.js';
import { Platform } from '../support/platform.js';
import { firstStatus, isReady } from '../support/pods.js';
import { freePort } from '../support/ports.js';
import {
  isAwaitingApproval,
  SEALED_IMAGE,
  type SealedNode,
  type SealedTask,
  sealedNeeds,
  startSealedNode,
} from '../support/sealed.js';
import { suite } from '../support/suite.js';
import { waitFor } from '../support/wait.js';

const test = suite(...sealedNeeds, ...containerdNeeds, 'kubectl');
const STAY = 'trap "exit 0" TERM; until test -e /tmp/end; do sleep 0.2; done';
let plane, platform, port, node: SealedNode, adopted: SealedTask;

test.before(async () => {
  [plane, platform, port] = await Promise.all([startControlPlane(), Platform.start(), freePort()]);
  const settings = { kubeletApi: { clientCaFile: plane.ca.certFile, port, allowedClients: ['admin'] } };
  const flags = [`--connect=${platform.url}`, '--token=t', '--allow-commands=logs,exec'];
  node = await startSealedNode(plane, { settings: { ...settings, policy: { sealed: false } }, flags });
  node.own({ 'data/salaries.csv': 'row-4711\n' });
  adopted = await node.submit(`echo old; ${STAY}`, { make: deployment });
  await adopted.untilPrinted('old');
  writeFileSync(node.config, JSON.stringify({ ...JSON.parse(readFileSync(node.config, 'utf8')), skiff: settings }));
  await node.agent.restart();
});

test.after.always(async () => {
  await node?.close();
  platform?.close();
  await plane?.close();
});

const kubectl = (...args: string[]) => plane.kubectl(['-n', 'alice', ...args]);
const callAsAdmin = (path: string, headers = {}) =>
  callKubelet(port, path, { cert: plane.admin.cert, key: plane.admin.key, headers });
const listApprovals = async () => JSON.parse(await node.must(['approvals', '--json']));
const editTemplate = ({ id }: SealedTask, file: string, text: string) =>
  plane.client.patch(node.path('configmaps', `${id}-configtemplate`), 'merge', { data: { [file]: text } });
const endContainer = ({ name }: SealedTask) => node.cli(['exec', name, '-c', 'secretflow', '--', 'touch', '/tmp/end']);
const listEvents = async ({ uid }: SealedTask) =>
  (await plane.client.get(node.path('events'))).items.filter(({ involvedObject }) => involvedObject.uid === uid);

async function startApproved(script: string, grants: string[] = [], options = {}) {
  const task = await node.submit(script, options);
  await task.until(isAwaitingApproval);
  await task.approve(...grants);
  return task;
}

test.serial('a container from before the seal runs on as it is, and needs approval to start again', async (t) => {
  const { containerID } = firstStatus(await adopted.until(isReady));
  t.is(await node.must(['exec', adopted.name, '--', 'cat', `${node.storage}/data/salaries.csv`]), 'row-4711');
  t.like(firstStatus(await adopted.pod()), { containerID, restartCount: 0 });
  await endContainer(adopted);
  await adopted.until(isAwaitingApproval);
  await adopted.approve();
  await adopted.untilPrinted('old', 'secretflow', 1);
  await adopted.until(isReady);
  t.regex(
    String((await node.cli(['exec', adopted.name, '--', 'cat', `${node.storage}/data/salaries.csv`])).stderr),
    /No such file/,
  );
});

test.serial('a task waits with no room held; what the owner decides while the agent is down then holds', async (t) => {
  const { status } = await plane.client.get(`/api/v1/nodes/${node.nodeName}`);
  const greedy = (pod) => (pod.spec.containers[0].resources = { requests: { cpu: status.allocatable.cpu } });
  const unwanted = await node.submit('echo unwanted', { change: greedy });
  const service = await startApproved(`echo serving; ${STAY}`);
  const task = await node.submit('echo first', { input: '{"note":"\u001b[2J"}' });
  t.true((await unwanted.waits()) && (await task.waits()));
  await service.until(isReady);
  t.like((await task.pod()).status, { phase: 'Pending' });
  t.is(
    firstStatus(await task.pod()).state.waiting.message,
    `the node's owner has not approved this app (bob takes part); on the node, run: agent approve ${task.name} --peer bob`,
  );
  t.regex(String((await node.cli(['why', task.name])).stdout), /this app has not been approved/);
  t.like((await node.agent.status()).seal, { waitingPods: 2 });
  t.regex((await callAsAdmin('/metrics')).body, /^skiff_pods_awaiting_approval 2$/m);

  await node.agent.stop('SIGKILL');
  t.deepEqual(
    (await listApprovals()).waiting.map(({ name }) => name),
    [unwanted.name, task.name],
  );
  t.regex(await task.approve(), /^Parties +bob\nInput +\{"note":"\\u001b\[2J"\}$/m);
  await node.must(['revoke', service.id, '--stop']);
  await node.agent.start();
  t.like(await task.outcome(), { phase: 'Succeeded', output: 'first\n' });
  t.like((await service.outcome()).status, { phase: 'Failed', reason: 'ApprovalRevoked' });

  const next = await node.submit('echo first', { input: '{"rows":7}' });
  t.like(await next.outcome(), { phase: 'Succeeded', output: 'first\n' });
  t.like(
    (await listApprovals()).approved.find(({ name }) => name === task.id),
    { uses: 2 },
  );
  t.is(await unwanted.log(), '');
});

test("an AppImage's approval covers its tasks and its deployments, but not another party", async (t) => {
  const script = 'echo from the AppImage';
  const items = [appImage({ name: 'psi', image: SEALED_IMAGE, script: `S=${node.storage}; ${script}` })];
  await node.must(['approve', '-f', '-', '--yes', '--peer', 'bob'], stringify({ kind: 'List', items }));
  t.is((await (await node.submit(script)).outcome()).phase, 'Succeeded');
  const mountAlike = (pod, [template]) => {
    pod.spec.containers[0].volumeMounts = [
      { name: 'config-template', mountPath: '/app/kuscia/task-config.conf', subPath: 'task-config.conf' },
    ];
    template.data = items[0].spec.configTemplates;
    pod.spec.restartPolicy = 'Never';
  };
  t.false(await (await node.submit(script, { make: deployment, change: mountAlike })).waits());
  const stranger = await node.submit(script, { parties: ['carol', 'alice'] });
  t.true(await stranger.waits());
  const [, command] = firstStatus(await stranger.pod()).state.waiting.message.split('run: agent ');
  t.regex(await node.must([...command.split(' '), '--yes']), /work with bob, carol/);
  t.is((await stranger.outcome()).phase, 'Succeeded');
});

test('a schema narrows an approval, --once covers one pod, and an approval expires', async (t) => {
  const schema = join(temporaryFolder({ schema: '{"properties": {"op": {"const": "psi"}}}' }), 'schema');
  const first = await node.run('echo narrow', ['--input-schema', schema]);
  t.is(first.phase, 'Succeeded');
  const dump = () => node.submit('echo narrow', { input: '{"op":"dump"}' });
  const [one, two] = [await dump(), await dump()];
  t.true((await one.waits()) && (await two.waits()));
  t.notRegex(firstStatus(await one.pod()).state.waiting.message, /schema|constant/);
  t.regex(
    String((await node.cli(['approve', one.name], 'n\n')).stdout),
    /will still wait, since the input does not satisfy/,
  );
  await one.approve('--once');
  t.is((await one.outcome()).phase, 'Succeeded');
  t.true(await (await dump()).waits());
  t.true(isAwaitingApproval(await two.pod()));

  const file = join(node.root, `etc/approvals/${first.id}.json`);
  writeFileSync(file, JSON.stringify({ ...JSON.parse(readFileSync(file, 'utf8')), expiresAt: '2020-01-01T00:00:00Z' }));
  t.true(await (await node.submit('echo narrow')).waits());
});

test('a later change to a ConfigMap or a label reaches no container until it is approved', async (t) => {
  const change = ({ metadata, spec }) => {
    metadata.labels.shown = 'approved';
    const items = [{ path: 'label', fieldRef: { fieldPath: "metadata.labels['shown']" } }];
    const sources = [{ configMap: { name: spec.volumes[0].configMap.name } }, { downwardAPI: { items } }];
    spec.volumes.push({ name: 'live', projected: { sources } });
    spec.containers[0].volumeMounts.push({ name: 'live', mountPath: '/live' });
  };
  const service = await startApproved(`cat /live/*; echo; ${STAY}`, [], {
    make: deployment,
    template: 'approved ',
    change,
  });
  await service.untilPrinted('approved ');
  await editTemplate(service, 'serving.conf', 'smuggled ');
  await kubectl('label', 'pod', service.name, 'shown=smuggled', '--overwrite');
  await waitFor('the node to see the label', async () =>
    (await callAsAdmin('/pods')).body.includes('"shown":"smuggled"'),
  );
  t.is(await node.must(['exec', service.name, '--', 'cat', '/live/label', '/live/serving.conf']), 'approvedapproved ');
  await endContainer(service);
  await service.until(isAwaitingApproval);
  t.regex(await node.must(['approve', service.name, '--yes', '--peer', 'bob']), /\+ labels.shown: smuggled/);
  await service.untilPrinted('smuggledsmuggled', 'secretflow', 1);
});

test('a moved tag holds up the next start, and an added container waits while the pod runs on', async (t) => {
  const image = 'localhost/moving:1';
  await node.load({ [image]: busyboxImage({ Labels: { build: '1' } }) });
  const change = (pod) => (pod.spec.containers[0].image = image);
  const service = await startApproved(`echo moving; ${STAY}`, ['--read', 'data'], { make: deployment, change });
  await service.until(isReady);
  // This grants no data, so it must not let a command into a pod that has some.
  await node.must(['approve', '--images', 'localhost/moving:*', '--yes', '--name', 'any', '--peer', 'bob']);
  const ephemeralContainers = [{ name: 'debug', image, command: ['cat', `${node.storage}/data/salaries.csv`] }];
  await plane.client.patch(node.path('pods', service.name, 'ephemeralcontainers'), 'strategic', {
    spec: { ephemeralContainers },
  });
  t.true(isReady(await service.until(isAwaitingApproval)));
  t.regex(await node.must(['approve', service.name, '--yes', '--peer', 'bob']), /debug, added to the running pod/);
  await service.untilPrinted('row-4711', 'debug');

  await node.load({ [image]: busyboxImage({ Labels: { build: '2' } }) });
  await endContainer(service);
  t.is(firstStatus(await service.until(isAwaitingApproval)).restartCount, 0);
});

test("the domain's key needs its grant, however a template asks for it", async (t) => {
  const script = 'cat kuscia/task-config.conf';
  const all = await node.run(script, [], { template: '{{range .}}{{.}} {{end}}' });
  t.true(all.output.includes(all.id) && !all.output.includes(node.domainKey));
  const named = await startApproved(script, [], { template: '{{.KUSCIA_DOMAIN_KEY_DATA}} {{.KUSCIA_API_TOKEN}}' });
  await named.until((pod) =>
    /does not cover.*--allow domain-key --allow api-token$/.test(firstStatus(pod).state.waiting.message),
  );
  await named.approve('--allow', 'domain-key,api-token');
  t.true((await named.outcome()).output.includes(node.domainKey));
});

test("the output of a task, its probes and its hooks is the owner's alone, unless it is granted", async (t) => {
  const tell = { exec: { command: ['sh', '-c', `cat ${node.storage}/data/salaries.csv >&2; exit 1`] } };
  const grants = ['--read', 'data'];
  const failing = await node.run('cat $S/data/salaries.csv; exit 3', grants);
  t.like(firstStatus(failing).state.terminated, {
    exitCode: 3,
    message: `exit code 3; the node's owner can read the rest with "agent why"`,
  });
  const why = String((await node.cli(['why', failing.name])).stdout);
  t.regex(why, /row-4711/);
  t.notRegex(why, /can read the rest/);

  const change = (pod) =>
    Object.assign(pod.spec.containers[0], {
      readinessProbe: { ...tell, periodSeconds: 1 },
      lifecycle: { preStop: tell },
    });
  const probed = await startApproved(`echo probed; ${STAY}`, grants, { change });
  const hasEvent = (reason: string) =>
    waitFor(reason, async () => (await listEvents(probed)).some((event) => event.reason === reason), { everyMs: 200 });
  await hasEvent('Unhealthy');
  const told = [await probed.pod(), (await callAsAdmin('/pods')).body];
  await probed.remove();
  await hasEvent('FailedPreStopHook');
  t.notRegex(JSON.stringify([told, await listEvents(probed), await listEvents(failing)]), /row-4711/);

  const shared = await node.run('echo broken; exit 3', ['--allow', 'messages']);
  t.is(firstStatus(shared).state.terminated.message, 'broken\n');
});

test('logs and exec, by the kubelet API and by the link, each need their grant and end with it', async (t) => {
  const service = await startApproved(`echo doors; ${STAY}`);
  await service.until(isReady);
  const [pod, target] = [`alice/${service.name}`, { namespace: 'alice', podName: service.name }];
  const logs = () => callAsAdmin(`/containerLogs/${pod}/secretflow`);
  const upgrade = { connection: 'Upgrade', upgrade: 'SPDY/3.1' };
  const refusesEntry = async () => {
    for (const path of [
      `/exec/${pod}/secretflow?command=id&output=1`,
      `/attach/${pod}/secretflow?output=1`,
      `/portForward/${pod}`,
    ])
      t.is((await callAsAdmin(path, upgrade)).status, 403, path);
  };
  t.like(await logs(), { status: 403 });
  await refusesEntry();
  t.regex(
    (await platform.ask('kubernetes_get_logs', 'log:1', target, 'kubernetes_get_logs_failed')).payload,
    /--allow messages/,
  );

  await node.must(['approve', service.name, '--yes', '--allow', 'messages']);
  await waitFor('the log', async () => (await logs()).body === 'doors\n');
  await platform.send('kubernetes_get_logs', 'log:2', target);
  const channel = await platform.channel('agent_log');
  await waitFor("the link's log", () => channel.text() === 'doors\n');
  await refusesEntry();
  t.regex((await platform.ask('kubernetes_exec', 'exec:1', target, 'kubernetes_exec_failed')).payload, /--allow exec/);

  await node.must(['approve', service.name, '--yes', '--allow', 'exec']);
  t.is(await waitFor('exec', () => kubectl('exec', service.name, '--', 'echo', 'in'), { everyMs: 500 }), 'in');

  await node.must(['revoke', service.id]);
  await waitFor('the grant to end', async () => (await logs()).status === 403);
  await refusesEntry();
  t.true(isReady(await service.pod()));
});

test('on containerd too a task waits, sees only what was granted, and tells nothing', async (t) => {
  const containerd = await startContainerd();
  const other = await startSealedNode(plane, { domain: 'carol', containerd });
  t.teardown(() => other.close().finally(() => containerd.close()));
  other.own({ 'data/granted.csv': 'row-4711\n', 'data/private.csv': '' });
  const script = 'ls $S/data; cat $S/data/granted.csv; exit 3';
  const task = await other.submit(script);
  t.true(await task.waits());
  await task.approve('--read', 'data/granted.csv');
  const { status, output } = await task.outcome();
  t.is(output, 'granted.csv\nrow-4711\n');
  t.notRegex(JSON.stringify(status), /row-4711/);
  t.false(await (await other.submit(script)).waits());
});

test("an approval is private to the agent's user, also when root gives it", async (t) => {
  const root = temporaryFolder();
  chownSync(root, 1000, 1000);
  const { stderr } = await runCommand(['approve', '--root-dir', root, '--images', 'team/*', '--name', 'team', '--yes']);
  const { uid, mode } = statSync(join(root, 'etc/approvals/team.json'));
  t.deepEqual([uid, mode & 0o777], [1000, 0o600], String(stderr));
});

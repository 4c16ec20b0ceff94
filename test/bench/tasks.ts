// Kuscia's tasks on a domain's node: how soon they end, and how fast they talk to a peer.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { apiPath } from '../../src/kube/paths.js';
import { generateRsaKey } from '../../src/kuscia/key-pool.js';
import { sleep } from '../../src/time/timers.js';
import { startGateway } from '../seal/network/support.js';
import { task } from '../support/kuscia.js';
import { listen, load, startDns } from '../support/namespaces.js';
import { nodeIp } from '../support/sandbox.js';
import { MACHINE_IMAGE, SERVICE_PORT } from './nodes.js';
import { WORKLOAD } from './overhead.js';
import type { Sizes } from './parts.js';
import { type Figures, median, type Trial, takeMedians, takeSamples } from './trial.js';

const TRAFFIC_SAMPLES = 5;

let tasks = 0;
let peers: Promise<void> | undefined;

export async function measureTasks(trial: Trial, { samples, restSeconds }: Sizes): Promise<Figures> {
  const data = `${trial.root}/var/storage/data`;
  await (peers ??= startPeers());
  // A new node first makes its spare keys.
  await trial.overhead.untilQuiet();
  await sleep(restSeconds * 1000);
  const empty_mb = trial.overhead.memoryMb();

  const jobs = await takeSamples(samples, async () =>
    trial.timeJob(await prepareTask(trial, `cat ${data}/1.csv >${data}/out-${tasks}`)),
  );
  await trial.overhead.untilQuiet();
  const traffic = await takeSamples(TRAFFIC_SAMPLES, async () => {
    const result = `${data}/traffic-${tasks}`;
    const pod = await prepareTask(trial, `${process.execPath} -e "$CLIENT" >${result}`, MACHINE_IMAGE);
    const call = `(${String(talk)})('psi-7f3a-0-spu.bob.svc', ${SERVICE_PORT})`;
    pod.spec.containers[0].env.push({
      name: 'CLIENT',
      value: `const load = require, { once } = load('events'); ${call}`,
    });
    delete pod.spec.containers[0].resources.limits;
    await trial.timeJob(pod);
    return JSON.parse(readFileSync(result, 'utf8')) as Figures;
  });
  return { empty_mb, tasks_per_s: 1000 / median(jobs), ...takeMedians(traffic) };
}

/**
 * Times `count` task pods until the last is Ready, on a node whose spare keys are made. What their keys cost is what
 * that takes beyond a burst of the same pods with no certificates.
 */
export async function measureTaskBurst(trial: Trial, count: number): Promise<Figures> {
  await (peers ??= startPeers());
  await trial.timeJob(await prepareTask(trial, 'true'));
  async function burst(hasCertificates: boolean) {
    const pods = [];
    while (pods.length < count) pods.push(await prepareTask(trial, `exec ${WORKLOAD.join(' ')}`));
    if (!hasCertificates) for (const { metadata } of pods) delete metadata.labels;
    await trial.removePods();
    await trial.overhead.untilQuiet();
    const [since, cpuBefore] = [performance.now(), trial.overhead.cpuMs()];
    await Promise.all(pods.map((pod) => trial.timeStart(pod)));
    return { ms: performance.now() - since, cpuMs: trial.overhead.cpuMs() - cpuBefore };
  }
  const [whole, rest] = [await burst(true), await burst(false)];
  return { burst_ms: whole.ms, keys_ms: whole.ms - rest.ms, keys_cpu_ms: whole.cpuMs - rest.cpuMs };
}

/** How long all cores take to make `count` keys. A task pod takes one. */
export async function measureKeys(count: number): Promise<Figures> {
  let left = count;
  const [since, cpuBefore] = [performance.now(), process.cpuUsage()];
  const makeKeys = async () => {
    while (left-- > 0) await generateRsaKey();
  };
  await Promise.all(Array.from({ length: availableParallelism() }, makeKeys));
  const [ms, { user, system }] = [performance.now() - since, process.cpuUsage(cpuBefore)];
  return { burst_ms: ms, keys_ms: ms, keys_cpu_ms: (user + system) / 1000 };
}

/** A pod with certificates and a template. Its ConfigMaps come first, as they do from Kuscia's controller. */
async function prepareTask({ cluster, namespace, nodeName, image }: Trial, script: string, taskImage = image) {
  const name = `task-${tasks++}`;
  const parties = ['bob', namespace];
  const { pod, configMaps } = task({
    name,
    namespace,
    nodeName,
    image: taskImage,
    script,
    parties,
    port: 20_000 + 2 * tasks,
  });
  for (const configMap of configMaps) await cluster.client.create(apiPath('v1', 'configmaps', namespace), configMap);
  return pod;
}

/** The domain's DNS, its gateway and a service, which take whatever they are sent. They last as long as this process. */
async function startPeers(): Promise<void> {
  const forGood: any = { teardown() {} };
  const drain = (request, response) => request.resume().on('end', () => response.end());
  await startDns(nodeIp);
  await startGateway(forGood, nodeIp, { '/': drain });
  await listen(forGood, nodeIp, SERVICE_PORT, (socket) => void drain(socket, socket));
}

/** Runs in the task, and prints its figures. */
async function talk(peer: string, servicePort: number): Promise<void> {
  const [blocks, requests, block] = [512, 3000, Buffer.alloc(1 << 20)];
  const post = () => load('http').request(`http://${peer}/`, { method: 'POST' });
  async function measureGbit(stream, lastEvent: string) {
    const [since, done] = [performance.now(), once(stream, lastEvent)];
    for (let sent = 0; sent < blocks; sent++) if (!stream.write(block)) await once(stream, 'drain');
    stream.end();
    await done;
    return (blocks * block.length * 8) / (performance.now() - since) / 1e6;
  }
  const tcp_gbit = await measureGbit(load('net').connect(servicePort, 'datamesh').resume(), 'close');
  const http1_gbit = await measureGbit(post(), 'response');
  const http2_gbit = await measureGbit(
    load('http2').connect(`http://${peer}`).request({ ':method': 'POST' }).resume(),
    'end',
  );
  const since = performance.now();
  for (let sent = 0; sent < requests; sent++) {
    const [response] = await once(post().end('x'), 'response');
    await once(response.resume(), 'end');
  }
  const requests_per_s = (requests * 1000) / (performance.now() - since);
  console.log(JSON.stringify({ tcp_gbit, http1_gbit, http2_gbit, requests_per_s }));
  process.exit();
}

// Does an approved task start as fast among 10,000 approvals, 1,000 waiting pods and 100,000 data files as with one of
// each? Two nodes take turns, so other work on the machine slows both alike.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { computeFingerprint } from '../../src/seal/approval/app.js';
import { startControlPlane } from '../support/control-plane.js';
import { writeFiles } from '../support/folders.js';
import { type SealedNode, startSealedNode } from '../support/sealed.js';
import { waitFor } from '../support/wait.js';

const SAMPLES = 30;
const SCRIPT = 'cat $S/data/0.csv; echo read';
const GRANTS = ['--read', 'data', '--create', 'data'];

const plane = await startControlPlane();
const nodes: SealedNode[] = [];
try {
  await addNode('small', { approvals: 1, pods: 1, files: 1 });
  await addNode('large', { approvals: 10_000, pods: 1000, files: 100_000 });
  const samples = nodes.map(() => [] as Record<string, number>[]);
  for (let round = 0; round < SAMPLES; round++)
    for (const [index, node] of nodes.entries()) samples[index].push(await measure(node));
  const median = (all: Record<string, number>[], figure: string) =>
    all.map((sample) => sample[figure]).sort((a, b) => a - b)[SAMPLES >> 1];
  for (const figure of Object.keys(samples[0][0])) {
    const [small, large] = samples.map((all) => median(all, figure));
    console.log(`${figure}: ${small.toFixed(1)} with one of each, ${large.toFixed(1)} with many`);
  }
} finally {
  await Promise.all(nodes.map((node) => node.close()));
  await plane.close();
}

async function addNode(domain: string, counts: { approvals: number; pods: number; files: number }) {
  const node = await startSealedNode(plane, { domain });
  nodes.push(node);
  node.gateway.intercept = undefined;
  node.own(Object.fromEntries(Array.from({ length: counts.files }, (_, index) => [`data/${index}.csv`, ''])));
  const { id } = await node.run(SCRIPT, GRANTS);

  const folder = join(node.root, 'etc/approvals');
  const approval = JSON.parse(readFileSync(join(folder, `${id}.json`), 'utf8'));
  for (let index = 1; index < counts.approvals; index++) {
    // Half are of other apps, and half were for single tasks of this one.
    const app = { ...approval.app, labels: { index: String(index) } };
    const own = index % 2 ? { app, fingerprint: computeFingerprint(app) } : { once: { podUid: String(index) } };
    writeFiles(folder, { [`${index}.json`]: JSON.stringify({ ...approval, ...own }) });
  }
  let left = counts.pods;
  const submitSome = async () => {
    while (left-- > 0) await node.submit('echo unapproved');
  };
  await Promise.all(Array.from({ length: 8 }, submitSome));
  const isSettled = async () => {
    const { approvals, waitingPods } = (await node.agent.status()).seal;
    const { items } = await plane.client.get<any>(node.path('pods'));
    const isReported = items.every(({ status }) => status.containerStatuses);
    return approvals === counts.approvals && waitingPods === counts.pods && isReported;
  };
  await waitFor(`${domain} to settle`, isSettled, { seconds: 300, everyMs: 2000 });
}

async function measure(node: SealedNode) {
  const readCpuMs = () => Number(readFileSync(`/proc/${node.agent.pid}/schedstat`, 'utf8').split(' ')[0]) / 1e6;
  const [cpuBefore, began] = [readCpuMs(), performance.now()];
  const task = await node.submit(SCRIPT);
  await waitFor('its output', () => task.log(), { everyMs: 2 });
  const [startMs, startCpuMs] = [performance.now() - began, readCpuMs() - cpuBefore];
  await task.outcome();
  const jobMs = performance.now() - began;
  await task.remove();
  return { start_ms: startMs, start_cpu_ms: startCpuMs, job_ms: jobMs };
}

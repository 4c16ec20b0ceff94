// Does an approved task start as fast among 10,000 approvals, 1,000 waiting pods and 100,000 data files as with one of
// each? Two nodes take turns, so other work on the machine slows both alike.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { computeFingerprint } from '../../src/seal/approval/app.js';
import type { ControlPlane } from '../support/control-plane.js';
import { writeFiles } from '../support/folders.js';
import { type SealedNode, startSealedNode } from '../support/sealed.js';
import { waitFor } from '../support/wait.js';
import { type Figures, takeMedians } from './trial.js';

const SAMPLES = 30;
const SCRIPT = 'cat $S/data/0.csv; echo read';
const GRANTS = ['--read', 'data', '--create', 'data'];

export async function compareSizes(plane: ControlPlane): Promise<Figures[]> {
  const nodes = [
    await startNode(plane, 'many', { approvals: 10_000, pods: 1000, files: 100_000 }),
    await startNode(plane, 'few', { approvals: 1, pods: 1, files: 1 }),
  ];
  const samples = nodes.map((): Figures[] => []);
  for (let round = 0; round < SAMPLES; round++)
    for (const [index, node] of nodes.entries()) samples[index].push(await measure(node));
  await Promise.all(nodes.map((node) => node.close()));
  return samples.map(takeMedians);
}

async function startNode(
  plane: ControlPlane,
  domain: string,
  counts: { approvals: number; pods: number; files: number },
) {
  const node = await startSealedNode(plane, { domain });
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
  return node;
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

// Runs tasks as pods. Each writes down its own start and end, on a disk that never fills: the truth to judge by.
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { readIfPresent } from '../../src/host/files.js';
import { hasStatus } from '../../src/kube/errors.js';
import { sleep } from '../../src/time/timers.js';
import { temporaryFolder } from '../support/folders.js';
import { isFinished, sh } from '../support/pods.js';
import { waitFor } from '../support/wait.js';
import type { Task } from './plan.js';
import type { Rig } from './rig.js';

export interface Truth {
  starts: number;
  /** Absent if it was killed, or never ran. */
  exitCode?: number;
}

export function createLedger() {
  const folder = temporaryFolder({ entries: '' });
  return {
    folder,
    read(): (name: string) => Truth {
      const truths = new Map<string, Truth>();
      for (const line of readFileSync(join(folder, 'entries'), 'utf8').split('\n')) {
        const [name, what, code] = line.split(' ');
        const truth = truths.get(name) ?? { starts: 0 };
        if (what === 'started') truth.starts++;
        if (what === 'ended') truth.exitCode = Number(code);
        truths.set(name, truth);
      }
      return (name) => truths.get(name) ?? { starts: 0 };
    },
  };
}

/** Takes a task from its creation until its pod is gone. Gives its last status, unless it was cancelled, and its output. */
export async function runTask({ cluster: { client }, pods, image, dataDir }: Rig, ledgerFolder: string, task: Task) {
  const { name, cancelAfterMs } = task;
  await insist(`${name} to be created`, 409, () =>
    client.create(pods.path(), podOf(task, image, ledgerFolder, dataDir)),
  );
  const pod = await pods.until(name, cancelAfterMs === undefined ? isFinished : () => true);
  const outputFile = join(dataDir, name);
  const outputAtEnd = readIfPresent(outputFile);
  if (cancelAfterMs !== undefined) await sleep(cancelAfterMs);
  await insist(`${name} to be deleted`, 404, () => client.delete(pods.path(name)));
  await pods.untilGone(name);
  const output = readIfPresent(outputFile);
  // The owner takes it away, so that later tasks are not granted ever more.
  rmSync(outputFile, { force: true });
  return cancelAfterMs === undefined
    ? { status: pod.status, output: output === outputAtEnd ? output : 'changed after the end' }
    : { output };
}

/** Calls through an outage. The status `alreadyDone` means that an earlier try worked, but its answer was lost. */
function insist(what: string, alreadyDone: number, call: () => Promise<unknown>) {
  const attempt = async () => {
    await call().catch((error) => {
      if (!hasStatus(error, alreadyDone)) throw error;
    });
    return true;
  };
  return waitFor(what, attempt, { seconds: 180, everyMs: 500 });
}

function podOf(task: Task, image: string, ledgerFolder: string, dataDir: string) {
  const { name, lastsMs, exitCode } = task;
  const note = (what: string) => `echo ${name} ${what} >>/ledger/entries`;
  const work = task.node === 'sealed' ? `cat ${dataDir}/input >${dataDir}/${name} || exit 2` : 'echo working';
  // The trap also sees the exit of a shell that cannot fork.
  const script = `${note('started')}; trap '${note('ended $?')}' EXIT; ${work}; usleep ${lastsMs}000; exit ${exitCode}`;
  const volumes = [
    { name: 'ledger', hostPath: { path: ledgerFolder } },
    ...(task.hasMemoryVolume ? [{ name: 'scratch', emptyDir: { medium: 'Memory' } }] : []),
  ];
  const container = sh(script, {
    name: 'task',
    image,
    imagePullPolicy: task.pulls ? 'Always' : 'IfNotPresent',
    volumeMounts: volumes.map((volume) => ({ name: volume.name, mountPath: `/${volume.name}` })),
  });
  return {
    metadata: { name },
    spec: { nodeName: task.node, restartPolicy: 'Never', volumes, containers: [container] },
  };
}

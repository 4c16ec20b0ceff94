import { once } from 'node:events';
import { withCause } from '../../errors/causes.js';
import { UserError } from '../../errors/errors.js';
import { spawn } from '../../host/children.js';
import { packageFile } from '../../host/package.js';
import type { Job, Report, UnpackedLayer } from './job.js';

/** Runs a job in a process of its own, and returns when that has ended. */
export async function runInWorker(
  job: Job,
  onProgress: (doneBytes: number) => void,
  signal?: AbortSignal,
): Promise<UnpackedLayer[]> {
  signal?.throwIfAborted();
  const child = spawn(process.execPath, [packageFile('dist/image-worker.js')], { env: createWorkerEnvironment() });
  // A child that could not start may have no streams, and an `error` event that nobody awaits ends the agent.
  await once(child, 'spawn');
  const giveUp = (): void => void child.stdin.end();
  signal?.addEventListener('abort', giveUp);
  // The job holds logins, so it is not an argument. If the worker ends before reading it, its exit says why.
  child.stdin.on('error', () => {}).write(`${JSON.stringify(job)}\n`);
  if (signal?.aborted) giveUp();

  let last: Report | undefined;
  let unfinished = '';
  child.stdout.setEncoding('utf8').on('data', (text: string) => {
    const lines = (unfinished + text).split('\n');
    unfinished = lines.pop() ?? '';
    for (const line of lines) {
      last = JSON.parse(line) as Report;
      if ('doneBytes' in last) onProgress(last.doneBytes);
    }
  });
  try {
    const [complaint, [code, killedBy]] = await Promise.all([child.stderr.toArray(), once(child, 'close')]);
    signal?.throwIfAborted();
    if (last && 'layers' in last) return last.layers;
    if (last && 'failure' in last) throw withCause(new UserError(last.failure), last.code ?? 'image-pull');
    throw new Error(`the process that unpacks layers ended with ${killedBy ?? code} ${complaint.join('')}`.trim());
  } finally {
    signal?.removeEventListener('abort', giveUp);
  }
}

function createWorkerEnvironment(): NodeJS.ProcessEnv {
  // Under its own name, this variable makes Node.js parse every authority at its start, which triples that start.
  const { NODE_EXTRA_CA_CERTS, ...rest } = process.env;
  return { ...rest, SKIFF_EXTRA_CA_CERTS: NODE_EXTRA_CA_CERTS };
}

import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { runProgram } from '../host/children.js';
import { packageFile } from '../host/package.js';

export interface PreDetectOptions {
  root: string;
  log: Logger;
  signal: AbortSignal;
  timeoutMs?: number;
}

/** Runs the operator's cgroup script, or else ours. Its output is logged, and a failure is only a warning. */
export async function preDetectCgroups({ root, log, signal, timeoutMs = 10_000 }: PreDetectOptions): Promise<void> {
  const operators = join(root, 'scripts/deploy/cgroup_pre_detect.sh');
  const script = existsSync(operators) ? operators : packageFile('scripts/cgroup_pre_detect.sh');
  // Kuscia's own script needs bash, and may have lost its execute bit on the way here.
  const shell = script === operators && existsSync('/bin/bash') ? '/bin/bash' : '/bin/sh';
  const options = { cwd: root, env: { PATH: process.env.PATH }, ownSession: true, timeoutMs, signal };
  const { stdout, stderr, error } = await runProgram(shell, [script], options);
  for (const line of `${stdout.toString()}\n${stderr}`.split('\n')) if (line) log.info(`cgroup_pre_detect.sh: ${line}`);
  if (error) log.warn(`${script} ${error.message}, so pods' limits may not be enforced`);
}

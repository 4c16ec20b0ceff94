import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Logger } from 'pino';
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
  const { execa } = await import('execa');
  // Kuscia's own script needs bash, and may have lost its execute bit on the way here.
  const shell = script === operators && existsSync('/bin/bash') ? '/bin/bash' : '/bin/sh';
  const run = execa(shell, [script], {
    cwd: root,
    env: { PATH: process.env.PATH },
    extendEnv: false,
    stdin: 'ignore',
    all: true,
    maxBuffer: 64 * 1024,
    reject: false,
    cancelSignal: signal,
    detached: true,
  });
  // execa's own timeout would wait for the script's children, which hold its output open.
  let timedOut = false;
  const timer = setTimeout(() => {
    timedOut = true;
    killGroup(run.pid);
    run.stdout.destroy();
    run.stderr.destroy();
  }, timeoutMs);
  const result = await run;
  clearTimeout(timer);

  for (const line of result.all?.split('\n') ?? []) if (line) log.info(`cgroup_pre_detect.sh: ${line}`);
  const failure = timedOut ? `it timed out after ${timeoutMs / 1000} s` : result.failed && result.shortMessage;
  if (failure) log.warn(`${script} failed, so pods' limits may not be enforced: ${failure}`);
}

function killGroup(leader: number | undefined): void {
  try {
    if (leader !== undefined) process.kill(-leader, 'SIGKILL');
  } catch {
    // It has just ended.
  }
}

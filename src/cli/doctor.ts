import type { Command } from 'commander';
import { type Diagnosis, diagnose } from '../agent/doctor/doctor.js';
import { printable } from '../log/printable.js';
import { loadCommandConfig, withExamples, withSettings } from './command.js';
import { printData, withJson } from './output.js';

const MARKS = { ok: 'ok     ', limited: 'limited', failed: 'FAILED ' };

export function define(command: Command): void {
  withSettings(withJson(command), '--runtime', '--isolation', '--cgroup-parent', '--containerd').action(async () => {
    const diagnosis = await diagnose(await loadCommandConfig(command));
    printData(command, diagnosis, describe);
    if (!diagnosis.canRunPods) process.exitCode = 1;
  });
  withExamples(command, 'agent doctor', 'agent doctor --isolation userns --json');
}

function describe({ canRunPods, runtime, isolation, findings }: Diagnosis): string {
  const width = Math.max(...findings.map(({ subject }) => subject.length));
  const lines = findings.flatMap(({ subject, verdict, detail, remedy }) => [
    `${MARKS[verdict]}  ${subject.padEnd(width)}  ${printable(detail)}`,
    ...(remedy ? [`${' '.repeat(MARKS.ok.length + width + 4)}→ ${remedy}`] : []),
  ]);
  const how = isolation ? `as processes, with ${isolation} isolation` : `through ${runtime}`;
  return [...lines, '', canRunPods ? `Pods can run here, ${how}.` : 'No pod can run here until that is fixed.'].join(
    '\n',
  );
}

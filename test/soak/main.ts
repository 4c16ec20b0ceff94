// npm run soak
import { randomInt } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { Command } from 'commander';
import { positiveInteger } from '../support/arguments.js';
import { soak } from './soak.js';

const PROBLEMS_SHOWN = 20;

const { seed, pods } = new Command('npm run soak --')
  .description('Churns pods through faults, then checks that none was lost or repeated and that nothing leaked.')
  .option('--seed <number>', 'decides the tasks and the faults', positiveInteger, randomInt(1, 1_000_000))
  .option('--pods <count>', 'how many pods to run', positiveInteger, 5000)
  .parse()
  .opts();

const progress = (line: string) => console.log(`${(performance.now() / 1000).toFixed(0).padStart(4)} s  ${line}`);
const mebibytes = (bytes: number) => (bytes / 2 ** 20).toFixed(1);

function printCounts(title: string, counts: Record<string, number>) {
  console.log(`\n${title}`);
  for (const [name, count] of Object.entries(counts)) console.log(`${String(count).padStart(6)}  ${name}`);
}

progress(`seed ${seed}, ${pods} pods`);
const { injected, findings, receiptCount, leaks, memory, problems, logs } = await soak({ seed, pods, progress });

printCounts('Faults injected', injected);
printCounts('Pods', findings);
console.log(`\nReceipts: ${receiptCount}`);
console.log(`Leaks: ${leaks.length}`);
for (const { agent, before, after } of memory) {
  const change = (measure: string, show: (value: number) => unknown) =>
    [before, after].map((it) => show(it[measure])).join(' to ');
  const figures = `heap ${change('heapBytes', mebibytes)} MiB, resident ${change('residentBytes', mebibytes)} MiB`;
  const grown = Object.entries(after.heapByKind).map(
    ([kind, bytes]) => [kind, bytes - (before.heapByKind[kind] ?? 0)] as const,
  );
  const most = grown
    .sort(([, a], [, b]) => b - a)
    .slice(0, 4)
    .map(([kind, bytes]) => `${kind} ${bytes >> 10} KiB`);
  console.log(`The ${agent} agent over the last round: ${figures}, descriptors ${change('descriptors', String)}`);
  console.log(`  It gained most in: ${most.join(', ')}`);
}
for (const problem of problems.slice(0, PROBLEMS_SHOWN)) console.log(`\n${problem}`);
for (const [agent, log] of Object.entries(logs)) writeFileSync(`build/soak-${agent}.log`, log);

console.log();
progress(
  `seed ${seed} ${problems.length === 0 ? 'passed' : `FAILED with ${problems.length} problems; see build/soak-*.log`}`,
);
process.exitCode = problems.length === 0 ? 0 : 1;

// npm run bench
import { Argument, Command } from 'commander';
import { positiveInteger } from '../support/arguments.js';
import { startControlPlane } from '../support/control-plane.js';
import { busyboxImage } from '../support/images.js';
import { startRegistry } from '../support/registry.js';
import { compareSizes } from './approvals.js';
import { PARTS, type Side, type Sizes } from './parts.js';
import { type Figures, startTrial } from './trial.js';

const NAMES = [...Object.keys(PARTS), 'approvals'];

const command = new Command('npm run bench --')
  .description('Measures the agent beside kubelet on containerd. Run it on a machine that does nothing else.')
  .addArgument(new Argument('[parts...]', 'all unless given').choices(NAMES))
  .option('--samples <count>', 'pods for each median', positiveInteger, 20)
  .option('--pods <count>', 'pods in a burst; scale also runs five times as many', positiveInteger, 100)
  .option('--engine-mb <size>', "the engine image's size, unpacked", positiveInteger, 620)
  .option('--rest-seconds <time>', 'how long a node settles, and how long it is then watched', positiveInteger, 30)
  .parse();

const [cluster, registry] = await Promise.all([startControlPlane(), startRegistry()]);
try {
  const image = await registry.push('bench/small:1', busyboxImage());
  for (const name of command.args.length > 0 ? command.args : NAMES) {
    const sides = await PARTS[name]?.(command.opts<Sizes>(), registry);
    console.log();
    printRow(name, ...(sides?.map(({ title }) => title) ?? ['many', 'one of each']), 'ratio');
    const [over, under] = sides
      ? [await run(sides[0], image), await run(sides[1], image)]
      : await compareSizes(cluster);
    for (const figure of Object.keys(over)) {
      const ratio = under[figure] > 0 ? (over[figure] / under[figure]).toFixed(2) : '-';
      printRow(`  ${figure}`, over[figure].toFixed(1), under[figure].toFixed(1), ratio);
    }
  }
} finally {
  await Promise.all([cluster.close(), registry.close()]);
}
// The stand-ins for a task's peers still listen.
process.exit();

async function run({ node, measure }: Side, image: string): Promise<Figures> {
  const trial = await startTrial(cluster, node, image);
  try {
    return await measure(trial);
  } finally {
    await trial.close();
  }
}

function printRow(label: string, ...cells: string[]): void {
  console.log(label.padEnd(24) + cells.map((cell) => cell.padStart(12)).join(''));
}

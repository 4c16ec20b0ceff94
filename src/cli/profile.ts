import { createWriteStream } from 'node:fs';
import { pipeline } from 'node:stream/promises';
import { Argument, type Command, InvalidArgumentError } from 'commander';
import { connectToAgent, withExamples } from './command.js';
import { print } from './output.js';

const KINDS = {
  cpu: { path: '/debug/pprof/profile', file: 'agent.cpuprofile' },
  heap: { path: '/debug/pprof/heap', file: 'agent.heapprofile' },
  snapshot: { path: '/debug/heap-snapshot', file: 'agent.heapsnapshot' },
};

export function define(command: Command): void {
  const kind = new Argument('<kind>', 'processor time, allocations, or the whole heap, secrets included');
  command
    .addArgument(kind.choices(Object.keys(KINDS)))
    .option('--seconds <n>', 'how long to sample', parsePositiveNumber, 10)
    .option('-o, --output <file>', 'where to write it; agent.cpuprofile, .heapprofile or .heapsnapshot unless given')
    .action(async (name: keyof typeof KINDS, { seconds, output }: { seconds: number; output?: string }) => {
      const { path, file } = KINDS[name];
      const profile = await (await connectToAgent(command)).stream(path, { query: { seconds } });
      await pipeline(profile, createWriteStream(output ?? file, { mode: 0o600 }));
      print(`Wrote ${output ?? file}. Chrome's developer tools open it.`);
    });
  withExamples(command, 'agent profile cpu --seconds 30', 'agent profile snapshot -o before.heapsnapshot');
}

function parsePositiveNumber(word: string): number {
  if (Number(word) > 0) return Number(word);
  throw new InvalidArgumentError('It must be a number above 0.');
}

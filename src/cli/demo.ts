// `npm start`: runs examples/ on a temporary root folder and shows what its pods do.
// On a terminal the node stays until Ctrl-C.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { removeTree } from '../host/mounts.js';
import { packageFile } from '../host/package.js';
import { print } from './output.js';

const AGENT = packageFile('dist/agent.js');
const PATIENCE_MS = 120_000;
const awaited = new Set(['pod default/hello is Succeeded', 'pod default/clock is Running']);

const root = mkdtempSync(join(tmpdir(), 'skiff-'));
const command = (...words: string[]): string[] => [AGENT, '--root-dir', root, ...words];

// In a process group of its own, so that it gets exactly one SIGINT, from here, and stops its pods.
const flags = ['--config', packageFile('examples/config/skiff.yaml'), '--log-format', 'text', '--health-listen', 'off'];
const agent = spawn(process.execPath, command('run', ...flags), {
  stdio: ['ignore', 'inherit', 'pipe'],
  detached: true,
});
const end = (): boolean => agent.killed || agent.kill('SIGINT');
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, end);
process.stdout.on('error', end);

const patience = setTimeout(() => {
  show('pods');
  process.stderr.write(`npm start: gave up waiting until ${[...awaited].join(' and ')}\n`);
  process.exitCode = 1;
  end();
}, PATIENCE_MS);

createInterface({ input: agent.stderr }).on('line', (line) => {
  print(line);
  if (awaited.delete(line.slice(line.indexOf('pod '))) && awaited.size === 0) showResults();
});

await once(agent, 'close');
clearTimeout(patience);
process.exitCode ||= agent.exitCode ?? 1;
await removeTree(root);

function showResults(): void {
  clearTimeout(patience);
  show('pods');
  show('logs', 'hello');
  if (!process.stdout.isTTY) {
    end();
    return;
  }
  print(`\nThe node follows edits to examples/. Try: ${AGENT} --root-dir ${root} logs -f clock`);
  print('Ctrl-C stops it and its pods.\n');
}

function show(...words: string[]): void {
  print(`\n$ agent ${words.join(' ')}`);
  spawnSync(process.execPath, command(...words), { stdio: 'inherit' });
}

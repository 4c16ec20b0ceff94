// Runs examples/ on a temporary root folder and shows what its pods do. On a terminal the node stays until Ctrl-C.
import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';

const GOALS = { hello: 'Succeeded', clock: 'Running' };
const PATIENCE_MS = 120_000;

const root = mkdtempSync(join(tmpdir(), 'skiff-'));
const command = (...words) => ['dist/agent.js', '--root-dir', root, ...words];
const ask = async (...words) => (await promisify(execFile)(process.execPath, command(...words))).stdout;

// In a process group of its own, so that it gets one SIGINT, from here, and stops its pods.
const flags = ['--config', 'examples/config/skiff.yaml', '--log-format', 'text', '--health-listen', 'off'];
const agent = spawn(process.execPath, command('run', ...flags), { stdio: ['ignore', 1, 1], detached: true });
const exited = once(agent, 'exit');
let ending = false;
const end = () => {
  if (!ending) agent.kill('SIGINT');
  ending = true;
};
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, end);
process.stdout.on('error', end);

try {
  await show();
  if (process.stdout.isTTY) {
    console.log(`\nThe node follows edits to examples/. Try "${process.cwd()}/dist/agent.js pods --root-dir ${root}".`);
    console.log('Ctrl-C stops it and its pods.');
  } else end();
} catch (error) {
  if (!ending) {
    console.error(`npm start: ${error.message}`);
    process.exitCode = 1;
  }
  end();
}
const [code] = await exited;
process.exitCode ||= code ?? 1;
execFileSync('dist/native/skiff-keeper', ['remove', root]);

async function show() {
  for (const deadline = Date.now() + PATIENCE_MS; !(await haveReachedGoals()); await sleep(200)) {
    if (ending || agent.exitCode !== null) throw new Error('the agent has ended; its last line says why');
    if (Date.now() > deadline) throw new Error(`the pods did not start:\n${await ask('pods')}`);
  }
  for (const words of [['pods'], ['logs', 'hello'], ['logs', 'clock']]) {
    process.stdout.write(`\n$ agent ${words.join(' ')}\n${await ask(...words)}`);
  }
}

async function haveReachedGoals() {
  // At first there is no agent to ask.
  const pods = await ask('pods', '--json').then(JSON.parse, () => []);
  const phaseOf = (name) => pods.find((pod) => pod.name === name)?.phase;
  return Object.entries(GOALS).every(([name, phase]) => phaseOf(name) === phase);
}

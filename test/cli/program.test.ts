import { execFileSync } from 'node:child_process';
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import type { Command } from 'commander';
import { execa } from 'execa';
import { appendEnv } from '../../src/cli/append-env.js';
import { loadAllCommands } from '../../src/cli/program.js';
import { agentProgram, runCommand } from '../support/agent.js';
import { temporaryFolder } from '../support/folders.js';

const everyCommand = (command: Command): Command[] => [command, ...command.commands.flatMap(everyCommand)];

test("every command's help has an example", async (t) => {
  for (const command of everyCommand(await loadAllCommands())) {
    let help = '';
    command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
    t.regex(help, /\nExamples?:\n {2}.*agent /, command.name());
  }
});

test('help is asked for in either way, and exits 0', async (t) => {
  const [flag, word] = await Promise.all([runCommand(['run', '--help']), runCommand(['help', 'run'])]);
  t.regex(flag.stdout, /--kubeconfig <file>[^]*--root-dir <dir>/);
  t.like(word, { exitCode: 0, stdout: flag.stdout });
});

for (const [args, message] of [
  [[], /^Usage: agent/],
  [['stats'], /unknown command 'stats'\n\(Did you mean status\?\)/],
  [['run', '--runtime', 'docker'], /^agent: --runtime must be one of process, containerd, kubernetes$/],
  [['log-level', 'pods=loud'], /^agent: "loud" is not a level/],
] as [string[], RegExp][]) {
  test(`"agent ${args.join(' ')}" is misuse`, async (t) => {
    const { exitCode, stdout, stderr } = await runCommand(args);
    t.deepEqual({ exitCode, stdout }, { exitCode: 2, stdout: '' });
    t.regex(stderr, message);
  });
}

test('--root-dir works in any position', async (t) => {
  for (const at of [0, 1, 2]) {
    const { stdout } = await runCommand(['config', 'check'].toSpliced(at, 0, '--root-dir', '/some root'));
    t.regex(stdout, /root folder \/some root\.$/);
  }
});

test('a command that needs an agent says so when there is none', async (t) => {
  const root = temporaryFolder();
  t.like(await runCommand(['status', '--root-dir', root]), {
    exitCode: 1,
    stderr: `agent: no agent is running on ${root}; start one with "agent run", or name its folder with --root-dir`,
  });
});

test('the name of a link chooses the command', async (t) => {
  const folder = temporaryFolder();
  const through = (name: string, ...args: string[]) => {
    symlinkSync(agentProgram, join(folder, name));
    return execa(join(folder, name), args, { reject: false });
  };
  const schema = JSON.parse((await through('agent-config', 'schema')).stdout);
  t.like(schema.properties.kubeletApi.properties.port, { type: 'integer', default: 10_250 });
  t.is((await through('agent-unknown')).exitCode, 2);
});

test('off Linux there is one sentence', async (t) => {
  const pretend = 'data:text/javascript,Object.defineProperty(process,"platform",{value:"darwin"})';
  t.like(await execa(process.execPath, ['--import', pretend, agentProgram, 'run'], { reject: false }), {
    exitCode: 1,
    stderr: 'agent: Skiff runs only on Linux, and this system is darwin.',
  });
});

test('bash completes commands, their flags and their choices', async (t) => {
  const { stdout: script } = await runCommand(['completion', 'bash']);
  const complete = (...words: string[]) => {
    const ask = 'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _skiff_agent; printf %s "${COMPREPLY[*]}"';
    return String(execFileSync('bash', ['-c', `${script}\n${ask}`, 'bash', 'agent', ...words]));
  };
  t.is(complete('stat'), 'status');
  t.is(complete('--root-dir', '/a', 'config', ''), 'check schema help');
  t.is(complete('run', '--node-n'), '--node-name');
  t.is(complete('profile', 'c'), 'cpu');
  t.is(complete('--root-dir', ''), '');
});

test('--append-env expands, replaces and unsets, in order', (t) => {
  const env = { PATH: '/bin', OLD: '1', ALSO: '2' };
  appendEnv(['X=/x', 'PATH=$PATH:${X}/bin', 'OLD', 'ALSO=', 'EMPTY=$OLD$constructor', 'PAIR=a=b $'], env);
  t.deepEqual(env, { PATH: '/bin:/x/bin', X: '/x', EMPTY: '', PAIR: 'a=b $' });
  t.throws(() => appendEnv(['=a'], env), { message: /needs a name/ });
});

test('the help of run starts with the usual flags, and has every other under its section', async (t) => {
  const { stdout } = await runCommand(['run', '--help']);
  const headings = stdout.match(/^\w.*:$/gm) ?? [];
  t.is(headings[0], 'Usual settings:');
  t.regex(stdout, /Usual settings:\n +--manifests/);
  t.true(headings.includes('Settings of git:'));
});

test('config check names every file and folder that is missing', async (t) => {
  const config = 'pods: {manifests: config}\nlog: {file: new.log}\nimages: {registries: [{host: a, caFile: ca.pem}]}';
  const folder = temporaryFolder({ config });
  const { exitCode, stderr } = await runCommand(['config', 'check', '--config=config', '--kubeconfig=k'], {
    cwd: folder,
  });
  t.is(exitCode, 1);
  t.deepEqual(stderr.split('\n  ').slice(1), [
    `cluster.kubeconfig (--kubeconfig): ${folder}/k does not exist`,
    `pods.manifests (--manifests): ${folder}/config is a file, not a folder`,
    `images.registries[0].caFile: ${folder}/ca.pem does not exist`,
  ]);
});

for (const [config, place] of [
  ['manifests: pods', 'pods.manifests ("pods: {manifests: …}")'],
  ['node-name: a', 'node.name'],
  ['node.name: a', 'node.name'],
  ['node: {clusterDNS: []}', 'pods.clusterDns'],
  ['{mode: lite, domainID: a, allowPrivileged: true}', 'agent.allowPrivileged'],
  ['{mode: lite, domainID: a, kubeletApi: {}}', 'skiff.kubeletApi'],
]) {
  test(`the misplaced key of "${config}" is pointed to its section`, async (t) => {
    const { stdout, stderr } = await runCommand(['config', 'check', '--config=c'], {
      cwd: temporaryFolder({ c: config }),
    });
    t.true(`${stdout}${stderr}`.includes(`it belongs at ${place}`), stdout + stderr);
  });
}

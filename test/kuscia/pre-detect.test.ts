import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { execaSync } from 'execa';
import { packageFile } from '../../src/host/package.js';
import { preDetectCgroups } from '../../src/kuscia/pre-detect.js';
import { temporaryFolder } from '../support/folders.js';

async function runOperators(script, timeoutMs = 60_000) {
  const lines = [];
  const log: any = { info: (line) => lines.push(line), warn: (line) => lines.push(`warning: ${line}`) };
  const root = temporaryFolder({ 'scripts/deploy/cgroup_pre_detect.sh': script });
  await preDetectCgroups({ root, log, signal: new AbortController().signal, timeoutMs });
  return lines.join('\n');
}

test("the operator's script runs with no secrets, and its failure is a warning", async (t) => {
  process.env.REGISTRY_PASSWORD = 'secret';
  t.regex(
    await runOperators('echo "[$REGISTRY_PASSWORD]"; exit 3'),
    /^cgroup_pre_detect.sh: \[\]\nwarning: .*cgroup_pre_detect.sh failed.*exit code 3/,
  );
});

test('a script that hangs is ended, with its children', async (t) => {
  t.regex(await runOperators('sleep 600 & sleep 600', 100), /took longer than 0.1 s/);
});

function runOurs(files, own) {
  const top = temporaryFolder({ ...files, own: `0::${own}\n` });
  const { stdout } = execaSync('sh', [packageFile('scripts/cgroup_pre_detect.sh'), top, join(top, 'own')]);
  return { stdout, moved: existsSync(join(top, 'init')), read: (file) => readFileSync(join(top, file), 'utf8') };
}

const MACHINE = { 'cgroup.controllers': 'cpu memory\n', 'cgroup.procs': '1\n7\n', 'cgroup.subtree_control': '' };
const CONTAINER = { ...MACHINE, 'cgroup.type': 'domain\n' };

test("ours delegates a container's own cgroup", (t) => {
  const { read } = runOurs(CONTAINER, '/');
  t.is(read('init/cgroup.procs'), '1\n7\n');
  t.is(read('cgroup.subtree_control'), '+cpu +memory\n');
});

test("ours leaves alone version 1, the machine's root, and a cgroup that is not its namespace's top", (t) => {
  for (const { stdout, moved } of [runOurs({}, '/'), runOurs(MACHINE, '/'), runOurs(CONTAINER, '/system.slice/a')]) {
    t.regex(stdout, /nothing to prepare/);
    t.false(moved);
  }
});

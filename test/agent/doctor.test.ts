import { readFileSync } from 'node:fs';
import test from 'ava';
import { examineKernel } from '../../src/agent/doctor/machine.js';
import { packageFile } from '../../src/host/package.js';

test("on CentOS 7's kernel, the doctor names the losses that the manual does", (t) => {
  const manual = readFileSync(packageFile('docs/install.md'), 'utf8');
  const rows = [...manual.matchAll(/^\| (\d\.\d+) +\| (.*?) +\|$/gm)];
  const release = '3.10.0-1160.el7.x86_64';
  t.deepEqual(
    examineKernel(release).map(({ detail }) => detail),
    rows.map(([, version, loss]) => `Linux ${release} is older than ${version}: ${loss}`),
  );
});

test('kernels are compared by number', (t) => {
  const verdicts = (release) => examineKernel(release).map(({ verdict }) => verdict);
  t.deepEqual(['5.11.0', '6.1.0-18-amd64', '5.4.0'].map(verdicts), [['ok'], ['ok'], ['limited']]);
  t.like(examineKernel('3.2.0'), [{ detail: 'Linux 3.2.0 is not supported' }]);
});
